"""Acoustic waves: from a velocity model to shot gathers."""

from .gathers import open_gathers, write_gathers
from .model import open_model
from .shots import Shot
from .solver import Solver
from .wavelets import Ricker

__all__ = ["Ricker", "Shot", "Solver", "open_gathers", "open_model", "write_gathers"]
