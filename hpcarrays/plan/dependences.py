"""What may be computed when, for operations that follow each other in place.

Each axis is worked out alone. A cell of an operation is in a part of the work if it is along every
axis, so what it depends on is in that part too, or in an earlier one.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hpcarrays.grid.box import Box, Reach, Span
from hpcarrays.grid.partition import Index, Partition
from hpcarrays.plan.halos import Halo, outermost

_NOTHING = (0, 0)


class Access(NamedTuple):
    """For each cell of `region`, an operation reads around that cell, and writes to it."""

    region: Box
    reads: Mapping[str, Reach]
    writes: tuple[str, ...]


def needed(accesses: Sequence[Access], own: Box) -> list[Box]:
    """Where each operation must run, for all fields to end up right on `own`."""
    along = (_needed_along(accesses, axis, span)[0] for axis, span in enumerate(own.spans))
    return [Box.of_spans(spans) for spans in zip(*along, strict=True)]


def cuts(accesses: Sequence[Access], axis: int, bounds: Any, multiple: int = 1) -> Any:
    """How far each operation can run along `axis`, if none runs past a bound. A row for each.

    The work between two bounds is a leaning tile, which depends only on the tiles before it.
    """
    return _cuts(accesses, axis, np.asarray(bounds, float), multiple, ())


def starts(accesses: Sequence[Access], axis: int, bounds: Any) -> Any:
    """Like `cuts`, from the other side: from where each can run, if none runs before a bound."""
    return -cuts(_mirrored(accesses), axis, np.negative(bounds))


def inner(accesses: Sequence[Access], own: Box, grid: Box, exchanged: Collection[str]) -> list[Box]:
    """Where each operation can run before the halos of the `exchanged` fields have come.

    Along a periodic axis, `grid` includes the images.
    """
    if own == grid:
        return [access.region for access in accesses]
    mirrored = _mirrored(accesses)
    spans = []
    for axis, ((start, stop), (first, last)) in enumerate(zip(own.spans, grid.spans, strict=True)):
        bounds = np.where([[start > first], [stop < last]], [[-start], [stop]], math.inf)
        low = -_cuts(mirrored, axis, bounds[0], 1, exchanged)[:, 0]
        high = _cuts(accesses, axis, bounds[1], 1, exchanged)[:, 0]
        spans.append(np.clip([low, high], first, last).astype(int).T.tolist())
    return [Box.of_spans(s) & a.region for a, *s in zip(accesses, *spans, strict=True)]


class RoundPlan:
    """The halos for any of some rounds of operations. It serves as a `HaloPlan` does.

    Fields are numbered as in `boxes`, which has the cells of each.
    """

    def __init__(
        self,
        rounds: Sequence[Sequence[Access]],
        boxes: Mapping[str, Box],
        partition: Partition,
        periodic: Collection[int] = (),
    ) -> None:
        self.partition, self._boxes, self._periodic = partition, list(boxes.values()), periodic
        self._read: list[list[list[Span]]] = []  # by axis, position and field
        for axis, count in enumerate(partition.counts):
            self._read.append([])
            for own in (partition.span(axis, position) for position in range(count)):
                read = [_needed_along(accesses, axis, own)[1] for accesses in rounds]
                self._read[axis].append(
                    [
                        _hull(_shared(own, box.spans[axis]), *(each[name] for each in read))
                        for name, box in boxes.items()
                    ]
                )

    def room(self, index: Index, field: int) -> Box:
        """The cells that a block owns or reads, those beyond the field's own too."""
        return Box.of_spans(self._read[axis][i][field] for axis, i in enumerate(index))

    def halos(self, index: Index, field: int) -> list[Halo]:
        live, found = self.room(index, field) & self._boxes[field], []
        grid = Box.of_shape(self.partition.shape)
        for shift in images(grid, live, grid.shape, self._periodic):
            for owner, box in self.partition.shared_with(live.shift([-by for by in shift]) & grid):
                found += [Halo(owner, field, box)] * (owner != index)
        return outermost(found)

    def given(self, owner: Index, field: int) -> dict[Index, list[Halo]]:
        near = (
            [
                position
                for position, read in enumerate(self._read[axis])
                if _shifts(span, read[field], self.partition.shape[axis], axis in self._periodic)
            ]
            for axis, span in enumerate(self.partition.box(owner).spans)
        )
        return {
            reader: halos
            for reader in itertools.product(*near)
            if reader != owner
            and (halos := [halo for halo in self.halos(reader, field) if halo.owner == owner])
        }


def images(
    box: Box, window: Box, shape: Sequence[int], periodic: Collection[int]
) -> Iterator[tuple[int, ...]]:
    """The shifts, by whole periods, that bring part of `box` into `window`."""
    wraps = [axis in periodic for axis in range(len(shape))]
    return itertools.product(*map(_shifts, box.spans, window.spans, shape, wraps))


def _shifts(span: Span, window: Span, size: int, wraps: bool) -> range:
    if span[0] >= span[1] or window[0] >= window[1]:
        return range(0)
    if not wraps:
        return range(_shared(span, window) != _NOTHING)
    return range(((window[0] - span[1]) // size + 1) * size, window[1] - span[0], size)


def _needed_along(
    accesses: Sequence[Access], axis: int, own: Span
) -> tuple[list[Span], Mapping[str, Span]]:
    """The span of each operation, and what they touch of each field."""
    touched: defaultdict[str, Span] = defaultdict(lambda: _NOTHING)
    spans = []
    for region, reads, writes in reversed(accesses):
        wanted = _hull(own, *(touched[field] for field in writes))
        spans.append(span := _shared(wanted, (region.start[axis], region.stop[axis])))
        for field in {*reads, *writes} if span != _NOTHING else ():
            before, after = reads[field][axis] if field in reads else (0, 0)
            touched[field] = _hull(touched[field], (span[0] - before, span[1] + after))
    return spans[::-1], touched


def _cuts(
    accesses: Sequence[Access], axis: int, bounds: Any, multiple: int, late: Collection[str]
) -> Any:
    # Below these, all that the operations so far write of a field, or read of it, is done.
    written: defaultdict[str, Any] = defaultdict(lambda: math.inf, dict.fromkeys(late, bounds))
    read: defaultdict[str, Any] = defaultdict(lambda: math.inf)
    rows = np.empty((len(accesses), len(bounds)))
    for cut, (region, reads, writes) in zip(rows, accesses, strict=True):
        cut[:] = bounds
        for field, reach in reads.items():
            np.minimum(cut, written[field] - reach[axis][1], out=cut)
        for field in writes:
            np.minimum(cut, np.minimum(written[field], read[field]), out=cut)
        cut[:] = np.floor(cut / multiple) * multiple
        done = np.where(cut < region.stop[axis], np.maximum(cut, region.start[axis]), math.inf)
        for field, reach in reads.items():
            read[field] = np.minimum(read[field], done - reach[axis][0])
        for field in writes:
            written[field] = np.minimum(written[field], done)
    return rows


def _mirrored(accesses: Sequence[Access]) -> list[Access]:
    return [
        Access(
            Box(tuple(-i for i in region.stop), tuple(-i for i in region.start)),
            {field: tuple(pair[::-1] for pair in reach) for field, reach in reads.items()},
            writes,
        )
        for region, reads, writes in accesses
    ]


def _shared(first: Span, second: Span) -> Span:
    start, stop = max(first[0], second[0]), min(first[1], second[1])
    return (start, stop) if start < stop else _NOTHING


def _hull(*spans: Span) -> Span:
    starts, stops = zip(*([span for span in spans if span != _NOTHING] or spans), strict=True)
    return min(starts), max(stops)
