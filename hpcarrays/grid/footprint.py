"""Which cells around a cell are read."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from hpcarrays.grid.box import Reach

Direction = tuple[int, ...]
"""-1, 0 or 1 per axis: a side, an edge or a corner."""


@dataclass(frozen=True)
class Footprint:
    """How far reads go along each axis, and in which directions."""

    reach: Reach
    directions: frozenset[Direction]

    @classmethod
    def of_offsets(cls, offsets: Iterable[Sequence[int]], ndim: int) -> Footprint:
        cells = [(0,) * ndim, *offsets]
        reach = tuple((-min(along), max(along)) for along in zip(*cells, strict=True))
        return cls(reach, frozenset(tuple((i > 0) - (i < 0) for i in cell) for cell in cells))

    @classmethod
    def of_reach(cls, reach: Reach) -> Footprint:
        """Every cell within `reach`, corners included."""
        corners = itertools.product(*({-before, after} for before, after in reach))
        return cls.of_offsets(corners, len(reach))

    def leads(self, direction: Direction, either_way: Collection[int]) -> set[frozenset[int]]:
        """The sets of axes along which a single read moves towards `direction`.

        Along the axes in `either_way`, a boundary may turn a read around.
        """
        return {
            frozenset(
                axis
                for axis, (wanted, moved) in enumerate(zip(direction, read, strict=True))
                if wanted and (moved == wanted or (moved and axis in either_way))
            )
            for read in self.directions
        }
