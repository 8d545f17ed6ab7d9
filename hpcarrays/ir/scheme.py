"""Schemes: steps that are made of several stencils, each on its own region, and of points.

A scheme works in place on named fields. Each field is zero outside its box, and starts as zero.
"""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from hpcarrays.frontend.stencil import Stencil, formula_of
from hpcarrays.grid.box import Box, Reach, Span
from hpcarrays.ir.formula import Formula, Read
from hpcarrays.passes.types import Update, bind
from hpcarrays.plan.dependences import Access

TAPS_BEFORE, TAPS_AFTER = 3, 4
TAPS = TAPS_BEFORE + 1 + TAPS_AFTER


class Field(NamedTuple):
    """A field with `values` never changes. They broadcast to `box`, and are kept that small.
    Along an axis on which they are broadcast, a read past the box gives them too, and not zero.

    A `local` field passes nothing from cell to cell, so it needs no halos.
    """

    box: Box
    values: Any = None
    local: bool = False


class Total(NamedTuple):
    """A sum, in float64; or the `largest` value, which is at least 0. Either keeps NaN.

    Each stage that takes it starts it anew, so a sweep gives that of its last such stage.
    """

    name: str
    largest: bool = False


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
    """A stencil that updates the first of its `fields` on `region`.

    With `totals` it updates nothing, and each of its results is added up over the region instead.
    """

    update: Update
    fields: tuple[str, ...]
    region: Box
    totals: tuple[Total, ...] = ()

    @classmethod
    def of(cls, stencil: Stencil, args: Mapping[str, Any], region: Box, dtype: str) -> Stage:
        """Each argument is given a field's name or a number; or the first few, a `Total` each."""
        values = [args[name] for name in formula_of(stencil).fields]
        totals = tuple(value for value in values if isinstance(value, Total))
        slots = tuple(i for i, value in enumerate(values) if isinstance(value, str | Total))
        numbers = tuple((i, float(value)) for i, value in enumerate(values) if i not in slots)
        update = _bound(stencil, slots, numbers, len(totals), dtype)
        stage = cls(update, tuple(values[i] for i in slots[len(totals) :]), region, totals)
        _, reads, writes = stage.access
        assert len(set(stage.fields)) == len(stage.fields), "a field is given twice"
        assert not any(any(side) for name in writes for side in reads[name]), "it is not in place"
        return stage

    @functools.cached_property
    def access(self) -> Access:
        formula = self.update.formula
        reads = dict(zip(self.fields, _reaches(formula), strict=True))
        return Access(
            self.region, reads, () if self.totals else self.fields[: len(formula.outputs)]
        )


def stencil_over(function: Callable[[Any], Any], names: Sequence[str]) -> Stencil:
    """A stencil with those arguments, which `function` gets as one mapping."""

    def spread(*args: Any) -> Any:
        return function(dict(zip(names, args, strict=True)))

    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in names]
    vars(spread)["__signature__"], spread.__name__ = (
        inspect.Signature(parameters),
        function.__name__,
    )
    return Stencil(spread)


@functools.lru_cache(maxsize=1024)
def _reaches(formula: Formula) -> list[Reach]:
    return [formula.footprint(field).reach for field in range(len(formula.fields))]


@functools.lru_cache(maxsize=1024)
def _bound(
    stencil: Stencil,
    fields: tuple[int, ...],
    numbers: tuple[tuple[int, float], ...],
    totals: int,
    dtype: str,
) -> Update:
    """The first `totals` arguments only stand for results, and are taken out."""
    untyped = formula_of(stencil)
    update = bind(untyped, dict.fromkeys(fields, dtype), dict(numbers), range(untyped.ndim))
    formula = update.formula
    nodes = (
        replace(n, field=n.field - totals) if isinstance(n, Read) else n for n in formula.nodes
    )
    names, dtypes = formula.fields[totals:], formula.dtypes[totals:]
    return replace(
        update, formula=replace(formula, nodes=tuple(nodes), fields=names, dtypes=dtypes)
    )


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


class AxisMap(NamedTuple):
    """Along one axis, cell `start + i` gets `weights[i]` of the cells `sources[i]`.

    It counts as work on the cell `anchors[i]` of the scheme's own grid. Those ascend.
    """

    start: int
    anchors: Any
    sources: Any
    weights: Any

    def rows(self, span: Span) -> Span:
        first, last = np.searchsorted(self.anchors, span).tolist()
        return first, last


@dataclass(frozen=True, eq=False)
class Transfer:
    """Between `field` and the field `other` of a coarser grid, with a map for each axis.

    Going `down`, `other` is set from the cells within one of each anchor. Otherwise `other` is
    added to `field`.
    """

    field: str
    other: str
    maps: tuple[AxisMap, ...]
    region: Box
    down: bool

    @functools.cached_property
    def access(self) -> Access:
        reach = ((int(self.down),) * 2,) * len(self.maps)
        return Access(self.region, {self.field: reach}, () if self.down else (self.field,))

    @property
    def ends(self) -> tuple[str, str]:
        """The target and the source."""
        return (self.other, self.field) if self.down else (self.field, self.other)

    def rows(self, box: Box) -> Box:
        """Of the maps, for the work on `box`."""
        return Box.of_spans(map(AxisMap.rows, self.maps, box.spans))

    def targets(self, box: Box) -> Box:
        return self.rows(box).shift([each.start for each in self.maps])

    def sources(self, box: Box) -> Box:
        read = (
            m.sources[slice(*span)] for m, span in zip(self.maps, self.rows(box).spans, strict=True)
        )
        return Box.of_spans((int(r.min()), int(r.max()) + 1) if r.size else (0, 0) for r in read)


Operation = Stage | Deposit | Sampling | Transfer


@dataclass(frozen=True, eq=False)
class Scheme:
    """Step n does the operations `cycle[n % len(cycle)]`, so that fields can take turns.

    With several `courses`, such as a run and its adjoint, each has an equal part of the cycle.

    Along a `periodic` axis, fields and regions go on past the grid's ends, as images.
    """

    shape: tuple[int, ...]
    dtype: str
    fields: Mapping[str, Field]
    cycle: tuple[tuple[Operation, ...], ...]
    periodic: frozenset[int] = frozenset()
    courses: int = 1

    def __post_init__(self) -> None:
        for each in itertools.chain.from_iterable(self.cycle):
            if not isinstance(each, Stage):
                assert self.fields[each.field].values is None, "its rows may not be stored whole"

    @property
    def period(self) -> int:
        return len(self.cycle) // self.courses

    def state(self, course: int = 0) -> list[str]:
        """The fields that a course writes, and that are not local."""
        steps = self.operations(0, self.period, course)
        written = {name for _, each in steps for name in each.access.writes}
        return [name for name, field in self.fields.items() if name in written and not field.local]

    def operations(self, first: int, steps: int, course: int = 0) -> list[tuple[int, Operation]]:
        """Those of some steps, each with its step, counted from `first`."""
        cycle = self.cycle[course * self.period :]
        return [(n, each) for n in range(steps) for each in cycle[(first + n) % self.period]]

    def series(self, kind: type[Deposit | Sampling]) -> dict[str, Points]:
        return {
            each.series: each.points
            for step in self.cycle
            for each in step
            if isinstance(each, kind)
        }
