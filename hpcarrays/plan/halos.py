"""The halo plan: which cells go from which block to which, and which are border."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from hpcarrays.grid.box import Box, Span
from hpcarrays.grid.partition import Index, Partition
from hpcarrays.plan.domain import Domain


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


@dataclass(frozen=True)
class HaloPlan:
    """One exchange, deep enough for `steps` steps."""

    domain: Domain
    partition: Partition
    steps: int

    def halos(self, index: Index, field: int) -> list[Halo]:
        """What a block reads from other blocks. A side or corner that is not read is left out."""
        runs = (self._runs[field][axis][position] for axis, position in enumerate(index))
        found = []
        for choice in itertools.product(*runs):
            owner, spans, sides = zip(*choice, strict=True)
            if owner != index and sides in self._read[field]:
                found.append(Halo(owner, field, Box.of_spans(spans)))
        return outermost(found)

    def given(self, owner: Index, field: int) -> dict[Index, list[Halo]]:
        """What other blocks read from `owner`, by reader."""
        near = (
            [position for position, runs in enumerate(along) if own in {r.position for r in runs}]
            for along, own in zip(self._runs[field], owner, strict=True)
        )
        return {
            reader: halos
            for reader in itertools.product(*near)
            if (halos := [halo for halo in self.halos(reader, field) if halo.owner == owner])
        }

    @functools.cached_property
    def _runs(self) -> list[list[list[list[_Run]]]]:
        return [
            [
                [self._along(field, axis, position) for position in range(count)]
                for axis, count in enumerate(self.partition.counts)
            ]
            for field in range(len(self.domain.footprints))
        ]

    @functools.cached_property
    def _read(self) -> list[set[tuple[int, ...]]]:
        sides = [(-1, 0, 1) if any(reach) else (0,) for reach in self.domain.reach]
        return [
            {
                d
                for d in itertools.product(*sides)
                if self.domain.reads_towards(d, self.steps, field)
            }
            for field in range(len(self.domain.footprints))
        ]

    def _along(self, field: int, axis: int, position: int) -> list[_Run]:
        start, stop = own = self.partition.span(axis, position)
        if start == stop:
            return []
        size = self.domain.shape[axis]
        low, high = self.domain.needs_along(axis, own, self.steps, field)
        runs = [_Run(position, own, 0)]
        sides = {-1: (max(low, start - size), start), 1: (stop, min(high, stop + size))}
        for side, (first, last) in sides.items():
            for period in (-size, 0, size):
                span = max(first - period, 0), min(last - period, size)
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
