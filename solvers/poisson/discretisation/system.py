"""The discrete problem, without its data.

Lengths are in units of the shortest interval, and k in units of its largest value. So the matrix's
entries are near 1 whatever the user's units, and float32 holds them.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from .axes import NodeAxis

PRECONDITIONERS = ("multigrid", "jacobi", None)

_SINGLE_CONTRAST = 1e3
"""Beyond this, float32 loses the flux through a weak layer in the rounding of the others."""
_SINGLE_UNITS = 1e30


def side_name(axis: int, end: int) -> str:
    """The name of the array with the boundary values at one end, 0 or 1, of an axis."""
    return f"side {axis} {end}"


@dataclass(frozen=True)
class System:
    """The linear system's shape and scales, which every block knows.

    `length` and `k` are the units. Axes are in the order of the solver's memory.

    `contrast` is the largest k over the smallest.
    """

    axes: tuple[NodeAxis, ...]
    length: float
    k: float
    contrast: float
    masked: bool
    result_dtype: str
    preconditioner: str | None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def varies(self) -> bool:
        return self.contrast > 1

    @property
    def dtype(self) -> str:
        """The type that it is solved in: the result's, unless float32 can't hold the problem."""
        units = self.k, self.source_factor
        fits = all(1 / _SINGLE_UNITS < unit < _SINGLE_UNITS for unit in units)
        return self.result_dtype if fits and self.contrast <= _SINGLE_CONTRAST else "float64"

    @property
    def singular(self) -> bool:
        return not self.masked and not any(any(axis.held) for axis in self.axes)

    @property
    def volume(self) -> float:
        return math.prod(float(axis.widths.sum()) for axis in self.axes)

    @property
    def matrix_unit(self) -> float:
        return float(self.k * self.length ** (len(self.axes) - 2))

    @property
    def source_factor(self) -> float:
        return self.length**2 / self.k
