"""The halo plan: which cells go from which block to which, and which are border."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable
from typing import NamedTuple, Protocol

from hpcarrays.grid.box import Box, Span
from hpcarrays.grid.footprint import Direction
from hpcarrays.grid.partition import Index, Partition


class Halo(NamedTuple):
    """Cells of one field that a block reads from the block `owner`."""

    owner: Index
    field: int
    box: Box


class _Run(NamedTuple):
    """Cells along one axis, with the block that has them and the side on which they are read."""

    position: int
    span: Span
    side: int


class Reads(Protocol):
    """What the steps between two exchanges read around a block."""

    def along(self, axis: int, own: Span, field: int) -> Span:
        """The cells of a field along one axis. Those beyond the grid are periodic images."""
        ...

    def towards(self, direction: Direction, field: int) -> bool:
        """Whether any cell at that side or corner of a block is read."""
        ...


class HaloPlan:
    """One exchange, with all that `reads` needs."""

    def __init__(self, reads: Reads, partition: Partition) -> None:
        self.partition, self._reads = partition, reads
        self._is_read = functools.cache(reads.towards)
        self._runs: dict[int, list[list[list[_Run]]]] = {}

    def halos(self, index: Index, field: int) -> list[Halo]:
        """What a block reads from other blocks. A side or corner that is not read is left out."""
        runs = (along[position] for along, position in zip(self._of(field), index, strict=True))
        found = []
        for choice in itertools.product(*runs):
            owner, spans, sides = zip(*choice, strict=True)
            if owner != index and self._is_read(sides, field):
                found.append(Halo(owner, field, Box.of_spans(spans)))
        return outermost(found)

    def given(self, owner: Index, field: int) -> dict[Index, list[Halo]]:
        """What other blocks read from `owner`, by reader."""
        near = (
            [position for position, runs in enumerate(along) if own in {r.position for r in runs}]
            for along, own in zip(self._of(field), owner, strict=True)
        )
        return {
            reader: halos
            for reader in itertools.product(*near)
            if (halos := [halo for halo in self.halos(reader, field) if halo.owner == owner])
        }

    def _of(self, field: int) -> list[list[list[_Run]]]:
        """A field's runs, by axis and by the reader's position along it."""
        if field not in self._runs:
            self._runs[field] = [
                [self._along(field, axis, position) for position in range(count)]
                for axis, count in enumerate(self.partition.counts)
            ]
        return self._runs[field]

    def _along(self, field: int, axis: int, position: int) -> list[_Run]:
        start, stop = own = self.partition.span(axis, position)
        if start == stop:
            return []
        size, runs = self.partition.cuts[axis][-1], []
        low, high = self._reads.along(axis, own, field)
        # One period on each side holds every cell, however many images of it are read.
        for side, (first, last) in {
            0: own,
            -1: (start - size, start),
            1: (stop, stop + size),
        }.items():
            for period in (-size, 0, size):
                span = max(max(first, low) - period, 0), min(min(last, high) - period, size)
                runs += [_Run(*owned, side) for owned in self.partition.owners(axis, span)]
        return runs


def outermost(halos: Iterable[Halo]) -> list[Halo]:
    """The halos that no other one holds, in order."""
    kept: dict[tuple[Index, int], list[Halo]] = {}
    for halo in sorted(set(halos), key=lambda halo: (-halo.box.size, halo)):
        larger = kept.setdefault(halo[:2], [])
        if not any(halo.box & other.box == halo.box for other in larger):
            larger.append(halo)
    return sorted(itertools.chain(*kept.values()))


def interior(block: Box, sent: Iterable[Box]) -> Box:
    """A large box of `block` that meets none of `sent`. The rest of the block is its border."""
    for box in sorted(sent, key=lambda box: -box.size):
        if (block & box).size:
            sides = (
                block.with_span(axis, span)
                for axis, ((start, stop), (low, high)) in enumerate(
                    zip(block.spans, box.spans, strict=True)
                )
                for span in ((start, low), (high, stop))
            )
            block = max(sides, key=lambda side: side.size)
    return block
