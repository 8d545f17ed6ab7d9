"""Rectangular sets of cells."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

Span = tuple[int, int]
"""The cells from a start up to, but without, a stop."""

Reach = tuple[tuple[int, int], ...]
"""Cells before and after, per axis."""


class Box(NamedTuple):
    """The cells from `start` up to, but without, `stop` on every axis."""

    start: tuple[int, ...]
    stop: tuple[int, ...]

    @classmethod
    def of_shape(cls, shape: Sequence[int]) -> Box:
        return cls((0,) * len(shape), tuple(shape))

    @classmethod
    def of_spans(cls, spans: Iterable[Span]) -> Box:
        start, stop = tuple(zip(*spans, strict=True)) or ((), ())
        return cls(start, stop)

    @property
    def spans(self) -> tuple[Span, ...]:
        return tuple(zip(self.start, self.stop, strict=True))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple([size if size > 0 else 0 for size in map(operator.sub, self.stop, self.start)])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __and__(self, other: Box) -> Box:
        return Box(tuple(map(max, self.start, other.start)), tuple(map(min, self.stop, other.stop)))

    def holds(self, other: Box) -> bool:
        """Whether every cell of `other` is in this box."""
        return self & other == other or not other.size

    def with_span(self, axis: int, span: Span) -> Box:
        return Box.of_spans(span if i == axis else old for i, old in enumerate(self.spans))

    def shift(self, offset: Sequence[int]) -> Box:
        return Box.of_spans(
            (start + by, stop + by) for (start, stop), by in zip(self.spans, offset, strict=True)
        )

    def grow(self, reach: Reach, times: int = 1) -> Box:
        """This box, wider by `times` the `reach` at each side."""
        return Box.of_spans(
            (start - times * before, stop + times * after)
            for (start, stop), (before, after) in zip(self.spans, reach, strict=True)
        )

    def within(self, outer: Box) -> tuple[slice, ...]:
        """The index of this box in an array that holds `outer`."""
        return tuple(
            [
                slice(start - origin, stop - origin)
                for start, stop, origin in zip(self.start, self.stop, outer.start, strict=True)
            ]
        )

    def minus(self, other: Box) -> list[Box]:
        """Disjoint boxes that hold the cells outside `other`. Earlier axes take the corners."""
        hole = self & other
        if not hole.size:
            return [self] if self.size else []
        rest, slabs = self, []
        for axis, ((start, stop), (low, high)) in enumerate(
            zip(self.spans, hole.spans, strict=True)
        ):
            sides = ((start, low), (high, stop))
            slabs += [rest.with_span(axis, side) for side in sides if side[0] < side[1]]
            rest = rest.with_span(axis, (low, high))
        return slabs

    def tiles(self, tile: Sequence[int]) -> Iterator[Box]:
        """This box, cut at the multiples of `tile`."""
        spans = (
            [
                (max(at, start), min(at + size, stop))
                for at in range(start - start % size, stop, size)
            ]
            for (start, stop), size in zip(self.spans, tile, strict=True)
        )
        return map(Box.of_spans, itertools.product(*spans))


def tile_shape(shape: Sequence[int], cells: int) -> tuple[int, ...]:
    """`shape`, with its longest side halved until it has no more than `cells`."""
    tile = [max(size, 1) for size in shape]
    while math.prod(tile) > max(cells, 1):
        longest = tile.index(max(tile))
        tile[longest] = -(-tile[longest] // 2)
    return tuple(tile)


def hull(boxes: Iterable[Box]) -> Box:
    """The smallest box that holds all of `boxes`."""
    starts, stops = zip(*boxes, strict=True)
    return Box(
        tuple(map(min, zip(*starts, strict=True))), tuple(map(max, zip(*stops, strict=True)))
    )


def widest(reaches: Collection[Reach], ndim: int) -> Reach:
    """The reach that holds all of `reaches`, and the cell itself."""
    return tuple(
        [
            (max([pair[0] for pair in along]), max([pair[1] for pair in along]))
            for along in zip(((0, 0),) * ndim, *reaches, strict=True)
        ]
    )


def images(
    box: Box, window: Box, shape: Sequence[int], wrapping: Collection[int]
) -> Iterator[tuple[int, ...]]:
    """The shifts, by whole periods of a grid of `shape`, that bring part of `box` into `window`."""
    shifts = []
    for axis, (start, stop, low, high) in enumerate(zip(*box, *window, strict=True)):
        if start >= stop or low >= high:
            return iter(())
        if axis in wrapping:
            size = shape[axis]
            shifts.append(range(((low - stop) // size + 1) * size, high - start, size))
        else:
            shifts.append(range(start < high and low < stop))
    return itertools.product(*shifts)
