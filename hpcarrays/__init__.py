"""Grid computations in plain Python, compiled and blocked in time, on Dask arrays."""

from hpcarrays.errors import HpcArraysError
from hpcarrays.graph.explain import explain
from hpcarrays.graph.iterate import iterate
from hpcarrays.graph.map_overlap import map_overlap
from hpcarrays.graph.optimize import optimize
from hpcarrays.layout.boundary import Fixed
from hpcarrays.stencils.stencil import Stencil, stencil

__all__ = [
    "Fixed",
    "HpcArraysError",
    "Stencil",
    "explain",
    "iterate",
    "map_overlap",
    "optimize",
    "stencil",
]
