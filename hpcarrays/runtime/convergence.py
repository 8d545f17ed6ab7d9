"""Finding out whether a step changed any cell by more than a tolerance.

To compare the whole grid would cost several passes over it, and a copy. But one cell that moves is
enough to go on. So each block keeps a small box around the cell that last moved most, and works
that out ahead. All cells are compared only when no block's box moves.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from hpcarrays.arrays import Array
from hpcarrays.backends.pieces import Piece, host_chunk
from hpcarrays.errors import NonFiniteError
from hpcarrays.frontend.stencil_scheme import STEP
from hpcarrays.grid.box import Box, tile_shape
from hpcarrays.runtime.block import ResidentBlock

_TILE = 2**20  # cells that are compared at once
_WITNESS = 2**9  # cells

_Foresight = tuple[Callable[[], None], list[Piece]]


class Convergence:
    """The test of a tolerance, on one block. All blocks call each method."""

    def __init__(self, block: ResidentBlock, tolerance: float, finite: Sequence[Array]) -> None:
        """`finite` says which cells of each updated field were finite in the inputs."""
        self._block, self._tolerance, box = block, tolerance, block.box
        self._finite = [Piece(box, np.broadcast_to(host_chunk(f), box.shape)) for f in finite]
        self._witness: Box | None = None
        self._foresights: dict[Hashable, list[_Foresight]] = {}
        self._is_suspect = False

    def advance(self, steps: int) -> float | None:
        """Take a round. It gives the last step's largest change, or None if that is too large."""
        block, reduce = self._block, self._block.context.collectives.all_reduce
        block.fetch_halos()
        if reduce(self._witnessed(steps), np.maximum) > self._tolerance:
            block.run(STEP, steps)
            return None
        if steps > 1:
            block.run(STEP, steps - 1)
            block.fetch_halos()
        change, lost = reduce(np.array(self._compare_all()), np.maximum).tolist()
        block.run(STEP)
        self._is_suspect = bool(lost)
        return float(change)

    def refuse_suspected_losses(self, step: int) -> None:
        """`refuse_losses`, if the last test saw a cell that is lost."""
        if self._is_suspect:
            self.refuse_losses(step)

    def refuse_losses(self, step: int) -> None:
        """Raise if a cell that was finite no longer is, since that would pass for converged."""
        block = self._block
        lost = np.zeros(len(self._finite), np.int64)
        for tile in self._tiles():
            with block.space.stream(True):
                lost += self._lost(tile, self._on_host([own.view(tile) for own in block.updated]))
        counts = block.context.collectives.all_reduce(lost, np.add)
        for name, count in zip(block.scheme.fields, counts, strict=False):
            if count:
                raise NonFiniteError(
                    f"By step {step:,}, {count:,} cells of {name} that were finite have become NaN "
                    "or infinite. The step may be unstable, or may spread a NaN of the inputs."
                )

    def _witnessed(self, steps: int) -> float:
        if self._witness is None:
            return 0.0
        block = self._block
        with block.space.stream(True):
            if (key := (steps, block.arrangement)) not in self._foresights:
                self._foresights[key] = [block.foresee(self._witness, steps + n) for n in (-1, 0)]
            for run, _ in self._foresights[key]:
                run()
            earlier, later = (self._on_host(pieces) for _, pieces in self._foresights[key])
        if any(self._lost(self._witness, later)):
            return math.nan  # It outweighs the other blocks' changes, so all cells are looked at.
        return max(map(_largest, map(_distance, earlier, later)))

    def _compare_all(self) -> tuple[float, bool]:
        """The largest change in the next step, and whether a cell is lost after it."""
        block, largest, lost = self._block, -1.0, False
        for tile in self._tiles():
            with block.space.stream(True):
                run, results = block.foresee(tile, 1)
                run()
                old, new = map(self._on_host, ([own.view(tile) for own in block.updated], results))
            lost = lost or any(self._lost(tile, new))
            for change in map(_distance, old, new):
                if (most := _largest(change)) > largest:
                    cell = np.unravel_index(np.argmax(change == most), change.shape)
                    largest, self._witness = most, _around(tile, cell)
        self._foresights = {}
        return largest, lost

    def _tiles(self) -> Iterator[Box]:
        box = self._block.box
        for tile in box.tiles(tile_shape(box.shape, _TILE)):
            self._block.context.link.check()
            yield tile

    def _on_host(self, pieces: Sequence[Piece]) -> list[Any]:
        return [self._block.space.to_host(piece.data) for piece in pieces]

    def _lost(self, box: Box, fields: Sequence[Any]) -> list[int]:
        """How many cells of each field were finite in the inputs, and are not now."""
        pairs = zip(self._finite, map(np.isfinite, fields), strict=True)
        return [
            0 if now.all() else int(np.count_nonzero(was.view(box).data & ~now))
            for was, now in pairs
        ]


def _distance(old: Any, new: Any) -> Any:
    """A gap that is filled has changed without bound. One that stays has NaN."""
    if old.dtype.kind != "f":
        return (np.maximum(old, new) - np.minimum(old, new)).view(f"u{old.itemsize}")
    with np.errstate(all="ignore"):
        change = np.abs(new - old)
    if (gaps := np.isnan(old)).any():
        change[gaps & ~np.isnan(new)] = np.inf
    return change


def _largest(change: Any) -> float:
    """NaN does not count."""
    return float(np.fmax.reduce(change, None, initial=0))


def _around(tile: Box, cell: Sequence[Any]) -> Box:
    sizes = tile_shape(tile.shape, _WITNESS)
    first = [start + int(i) - n // 2 for start, i, n in zip(tile.start, cell, sizes, strict=True)]
    return Box.of_shape(sizes).shift(first) & tile
