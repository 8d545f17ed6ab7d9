"""Grid computations in plain Python, compiled and blocked in time, on Dask arrays."""

from hpcarrays.errors import HpcArraysError
from hpcarrays.graph.iterate import iterate
from hpcarrays.layout.boundary import Fixed
from hpcarrays.stencils.stencil import Stencil, stencil

__all__ = ["Fixed", "HpcArraysError", "Stencil", "iterate", "stencil"]
