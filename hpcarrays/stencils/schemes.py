"""Schemes: steps that are made of several stencils, each on its own region, and of points.

A scheme works in place on named fields. Each field is zero outside its box, and starts as zero.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hpcarrays.layout.box import Box, Reach
from hpcarrays.layout.skew import Access
from hpcarrays.stencils.binding import Update, bind
from hpcarrays.stencils.expression import Program
from hpcarrays.stencils.stencil import Stencil, program_of

TAPS_BEFORE, TAPS_AFTER = 3, 4
TAPS = TAPS_BEFORE + 1 + TAPS_AFTER


class Field(NamedTuple):
    """A field with `values` never changes. They broadcast to `box`, and are kept that small."""

    box: Box
    values: Any = None


class Points(NamedTuple):
    """Places between cells. A cell's share in one is the product of its weights along the axes.

    Attributes
    ----------
    cells
        By point and axis, a cell of the grid.
    weights
        By point and axis, those of the `TAPS` cells around that one.
    """

    cells: Any
    weights: Any

    @property
    def box(self) -> Box:
        return Box(tuple(self.cells.min(0).tolist()), tuple((self.cells.max(0) + 1).tolist()))

    def within(self, box: Box) -> Any:
        """The numbers of the points whose cell is in `box`."""
        return np.flatnonzero(((self.cells >= box.start) & (self.cells < box.stop)).all(1))


@dataclass(frozen=True, eq=False)
class Stage:
    """A stencil that updates the first of its `fields` on `region`."""

    update: Update
    fields: tuple[str, ...]
    region: Box

    @classmethod
    def of(cls, stencil: Stencil, args: Mapping[str, Any], region: Box, dtype: str) -> Stage:
        """Each of the stencil's arguments is given a field's name or a number."""
        untyped = program_of(stencil)
        values = dict(enumerate(args[name] for name in untyped.fields))
        fields = {slot: value for slot, value in values.items() if isinstance(value, str)}
        numbers = {slot: float(value) for slot, value in values.items() if slot not in fields}
        update = _bound(stencil, tuple(fields), tuple(numbers.items()), dtype)
        stage = cls(update, tuple(fields.values()), region)
        _, reads, writes = stage.access
        assert len(set(stage.fields)) == len(stage.fields), "a field is given twice"
        assert not any(map(any, (side for name in writes for side in reads[name]))), (
            "a neighbour is overwritten"
        )
        return stage

    @functools.cached_property
    def access(self) -> Access:
        program = self.update.program
        reads = dict(zip(self.fields, _reaches(program), strict=True))
        return Access(self.region, reads, self.fields[: len(program.outputs)])


@functools.lru_cache(maxsize=1024)
def _reaches(program: Program) -> list[Reach]:
    return [program.footprint(field).reach for field in range(len(program.fields))]


@functools.lru_cache(maxsize=1024)
def _bound(
    stencil: Stencil, fields: tuple[int, ...], numbers: tuple[tuple[int, float], ...], dtype: str
) -> Update:
    program = program_of(stencil)
    return bind(program, dict.fromkeys(fields, dtype), dict(numbers), range(program.ndim))


@dataclass(frozen=True, eq=False)
class Deposit:
    """Adds this step's value of each point in `series` around it, times the field `scale`."""

    field: str
    scale: str
    series: str
    points: Points

    @functools.cached_property
    def access(self) -> Access:
        cells, used = self.points.cells, self.points.weights != 0
        # A point with no share at all, as on a free surface, spans just its own cell.
        used[..., TAPS_BEFORE] = True
        first = (cells + used.argmax(2)).min(0) - TAPS_BEFORE
        last = (cells - used[..., ::-1].argmax(2)).max(0) + TAPS_AFTER
        region = Box(tuple(first.tolist()), tuple((last + 1).tolist()))
        here = ((0, 0),) * len(first)
        return Access(region, {self.field: here, self.scale: here}, (self.field,))


@dataclass(frozen=True, eq=False)
class Sampling:
    """Puts the field's value at each point into `series`."""

    field: str
    series: str
    points: Points

    @functools.cached_property
    def access(self) -> Access:
        box = self.points.box
        return Access(box, {self.field: ((TAPS_BEFORE, TAPS_AFTER),) * len(box.start)}, ())


Operation = Stage | Deposit | Sampling


@dataclass(frozen=True, eq=False)
class Scheme:
    """Step n does the operations `cycle[n % len(cycle)]`, so that fields can take turns."""

    shape: tuple[int, ...]
    dtype: str
    fields: Mapping[str, Field]
    cycle: tuple[tuple[Operation, ...], ...]

    @functools.cached_property
    def changing(self) -> list[str]:
        """The fields that are written."""
        written = {name for step in self.cycle for each in step for name in each.access.writes}
        return [name for name in self.fields if name in written]

    def operations(self, first: int, steps: int) -> list[tuple[int, Operation]]:
        """Those of some steps, each with its step, counted from `first`."""
        return [
            (n, each) for n in range(steps) for each in self.cycle[(first + n) % len(self.cycle)]
        ]

    def series(self, kind: type[Deposit | Sampling]) -> dict[str, Points]:
        return {
            each.series: each.points
            for step in self.cycle
            for each in step
            if not isinstance(each, Stage) and type(each) is kind
        }
