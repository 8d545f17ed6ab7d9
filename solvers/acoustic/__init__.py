"""Acoustic waves: from a velocity model to shot gathers."""

from typing import TYPE_CHECKING

from hpcarrays.exports import on_first_use

if TYPE_CHECKING:
    from .gathers import open_gathers, write_gathers
    from .model import open_model
    from .shots import Shot
    from .solver import Solver
    from .wavelets import Ricker
else:
    __getattr__, __dir__ = on_first_use(
        __name__,
        {
            "gathers": ["open_gathers", "write_gathers"],
            "model": ["open_model"],
            "shots": ["Shot"],
            "solver": ["Solver"],
            "wavelets": ["Ricker"],
        },
    )

__all__ = ["Ricker", "Shot", "Solver", "open_gathers", "open_model", "write_gathers"]
