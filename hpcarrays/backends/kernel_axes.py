"""Stencils of any rank, on the three axes of a kernel: planes, rows and cells."""

from __future__ import annotations

from hpcarrays.grid.box import Box, Reach
from hpcarrays.ir.formula import Formula


def on_three_axes(offset: tuple[int, ...]) -> tuple[int, int, int]:
    """An offset as (plane, row, cell). In two dimensions a plane is a single row."""
    return offset[0] * (len(offset) > 1), offset[1] if len(offset) > 2 else 0, offset[-1]


def reach_of(formula: Formula) -> Reach:
    before, after = (on_three_axes(side) for side in zip(*formula.footprint().reach, strict=True))
    return tuple(zip(before, after, strict=True))


def bounds_on_three_axes(box: Box) -> tuple[int, ...]:
    """A box's start and then its stop, as planes, rows and cells."""
    last = on_three_axes(tuple(stop - 1 for stop in box.stop))
    return (*on_three_axes(box.start), *(cell + 1 for cell in last))
