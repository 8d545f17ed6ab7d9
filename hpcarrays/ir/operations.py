"""The operations that a step is made of.

They work by value. An operation reads versions of fields, and gives new versions. None says which
memory it uses, or what it overwrites: `passes/buffers.py` derives that.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from hpcarrays.grid.boundary import Rule
from hpcarrays.grid.box import Box, Reach
from hpcarrays.ir.formula import Update, reaches_by_output
from hpcarrays.ir.points import TAPS_AFTER, TAPS_BEFORE, AxisMap, Points


class Version(NamedTuple):
    """A field's values at one point of a step. A step starts with number 0 of each."""

    field: str
    number: int = 0

    @property
    def base(self) -> Version:
        """The one before, whose values it keeps wherever its operation writes none."""
        return Version(self.field, self.number - 1)


class Flow(NamedTuple):
    """What one result of an operation is computed from.

    Attributes
    ----------
    result
        None for a result that is no field, such as a total.
    reaches
        The cells of each version that are read around a cell, along the scheme's own axes.
    """

    result: Version | None
    reaches: Mapping[Version, Reach]


class Total(NamedTuple):
    """A reduction: a sum, in float64; or the `largest` value, which is at least 0.

    Either keeps NaN. If several operations of a step take it, the step gives the last one's.
    """

    name: str
    largest: bool = False


@dataclass(frozen=True, eq=False)
class Map:
    """Computes new versions of some fields on a region, each cell by the same formula.

    Attributes
    ----------
    reads, writes
        The version that each of the formula's fields stands for, and that each output is. The
        base of each write is among the reads.
    written
        For each write, its part of `region`. The rest of the region is its frame.
    regroups
        Whether sums may be taken in another order than they were written in.
    """

    update: Update
    reads: tuple[Version, ...]
    writes: tuple[Version, ...]
    region: Box
    written: tuple[Box, ...]
    regroups: bool = False

    @functools.cached_property
    def flows(self) -> tuple[Flow, ...]:
        return tuple(map(Flow, self.writes, _reaches(self.update, self.reads)))


@dataclass(frozen=True, eq=False)
class Reduce:
    """Takes each output of a formula, over a region, into a total."""

    update: Update
    reads: tuple[Version, ...]
    region: Box
    totals: tuple[Total, ...]

    writes = ()
    regroups = False

    @functools.cached_property
    def flows(self) -> tuple[Flow, ...]:
        return tuple(Flow(None, reaches) for reaches in _reaches(self.update, self.reads))


@dataclass(frozen=True, eq=False)
class Inject:
    """Adds the step's value of each point of `series` to a field around it, times `scale`."""

    result: Version
    scale: Version
    series: str
    points: Points

    @property
    def reads(self) -> tuple[Version, ...]:
        return self.result.base, self.scale

    @property
    def writes(self) -> tuple[Version, ...]:
        return (self.result,)

    @functools.cached_property
    def region(self) -> Box:
        return self.points.support

    @functools.cached_property
    def flows(self) -> tuple[Flow, ...]:
        return (Flow(self.result, dict.fromkeys(self.reads, ((0, 0),) * len(self.region.start))),)


@dataclass(frozen=True, eq=False)
class Sample:
    """Puts a field's value at each point into `series`."""

    source: Version
    series: str
    points: Points

    writes = ()

    @property
    def reads(self) -> tuple[Version, ...]:
        return (self.source,)

    @functools.cached_property
    def region(self) -> Box:
        return self.points.box

    @functools.cached_property
    def flows(self) -> tuple[Flow, ...]:
        return (Flow(None, {self.source: ((TAPS_BEFORE, TAPS_AFTER),) * len(self.region.start)}),)


@dataclass(frozen=True, eq=False)
class Transfer:
    """Goes between a field and the buffer `other` of a coarser grid, with a map for each axis.

    Going `down`, `other` is set from the cells of `source` within one of each anchor. Otherwise
    the field's next version is `source` with `other` added.
    """

    source: Version
    other: str
    maps: tuple[AxisMap, ...]
    region: Box
    down: bool

    @property
    def reads(self) -> tuple[Version, ...]:
        return (self.source,)

    @property
    def writes(self) -> tuple[Version, ...]:
        return () if self.down else (Version(self.source.field, self.source.number + 1),)

    @functools.cached_property
    def flows(self) -> tuple[Flow, ...]:
        reach = ((int(self.down),) * 2,) * len(self.maps)
        return (Flow(None if self.down else self.writes[0], {self.source: reach}),)

    def rows(self, box: Box) -> Box:
        """The maps' rows for the work on `box`."""
        return Box.of_spans(map(AxisMap.rows, self.maps, box.spans))

    def targets(self, box: Box) -> Box:
        """The cells that the work on `box` writes."""
        return self.rows(box).shift([each.start for each in self.maps])

    def sources(self, box: Box) -> Box:
        """The cells that the work on `box` reads."""
        read = (
            m.sources[slice(*span)] for m, span in zip(self.maps, self.rows(box).spans, strict=True)
        )
        return Box.of_spans((int(r.min()), int(r.max()) + 1) if r.size else (0, 0) for r in read)


@dataclass(frozen=True, eq=False)
class Fill:
    """Sets a version's ghost cells beyond one side of the grid, by its field's boundary rule.

    Ghost cells are no part of a value, so it makes no new version. `passes/boundaries.py` adds it.

    Attributes
    ----------
    axis, size
        The axis of the arrays that the side lies across, and the grid's cells along it.
    reach
        Holds each ghost cell's source, along the scheme's own axes.
    """

    version: Version
    region: Box
    rule: Rule
    axis: int
    size: int
    reach: Reach

    @property
    def reads(self) -> tuple[Version, ...]:
        return (self.version,)

    writes = reads

    @property
    def flows(self) -> tuple[Flow, ...]:
        return (Flow(self.version, {self.version: self.reach}),)


Operation = Map | Reduce | Inject | Sample | Transfer | Fill


def _reaches(update: Update, reads: tuple[Version, ...]) -> list[dict[Version, Reach]]:
    return [
        {reads[field]: reach for field, reach in by_field.items()}
        for by_field in reaches_by_output(update.formula)
    ]
