"""The discrete problem, without its data.

Lengths are in units of the shortest interval, and k in units of its largest value. So the matrix's
entries are near 1 whatever the user's units, and float32 holds them.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from .axes import Axis

PRECONDITIONERS = ("multigrid", "jacobi", None)


@dataclass(frozen=True)
class System:
    """`length` and `k` are those units. Axes are in the order of the solver's memory."""

    axes: tuple[Axis, ...]
    length: float
    k: float
    varies: bool
    masked: bool
    dtype: str
    preconditioner: str | None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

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
