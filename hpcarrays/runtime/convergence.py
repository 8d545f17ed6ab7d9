"""Finding out whether a step changed any cell by more than a tolerance.

To compare the whole grid would cost several passes over it, and a copy. But one cell that moves is
enough to go on. So each block keeps a small box around the cell that last moved most, and works
that out ahead. All cells are compared only when no block's box moves.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from hpcarrays.backends.pieces import Piece, host_chunk
from hpcarrays.errors import NonFiniteError
from hpcarrays.grid.box import Box, tile_shape
from hpcarrays.runtime.stepping import Stepper
from hpcarrays.runtime.teams.team import RankContext

_TILE = 2**20  # cells that are compared at once
_WITNESS = 2**9  # cells

_Foresight = tuple[Callable[[], None], list[Piece]]


class Convergence:
    """The test of a tolerance, on one block. All blocks call each method.

    Attributes
    ----------
    is_suspect
        Whether a test has seen a cell that was finite in the inputs and no longer is.
    """

    def __init__(
        self,
        context: RankContext,
        stepper: Stepper,
        tolerance: float,
        names: Sequence[str],
        finite: Sequence[Any],
    ) -> None:
        """`finite` says which cells of each updated field were finite in the inputs."""
        self._context, self._stepper, self._tolerance, self._names = (
            context,
            stepper,
            tolerance,
            names,
        )
        box = stepper.box
        self._finite = [Piece(box, np.broadcast_to(host_chunk(f), box.shape)) for f in finite]
        self._witness: Box | None = None
        self._foresights: dict[int, tuple[_Foresight, _Foresight]] = {}
        self.is_suspect = False

    def advance(self, steps: int) -> float | None:
        """Returns the largest change in the last step, or None if it is past the tolerance."""
        stepper, reduce = self._stepper, self._context.collectives.all_reduce
        if reduce(self._witnessed(steps), np.maximum) > self._tolerance:
            stepper.advance(steps)
            return None
        if steps > 1:
            stepper.advance(steps - 1)
        change, lost = reduce(np.array(self._compare_all()), np.maximum).tolist()
        stepper.advance(1)
        self.is_suspect = bool(lost)
        return float(change)

    def refuse_losses(self, step: int) -> None:
        """A field that has blown up changes no more, and must not pass for converged."""
        stepper = self._stepper
        lost = np.zeros(len(stepper.own), np.int64)
        for tile in self._tiles():
            with stepper.space.lane(True):
                lost += self._lost(tile, self._on_host([own.view(tile) for own in stepper.own]))
        for name, count in zip(
            self._names, self._context.collectives.all_reduce(lost, np.add), strict=False
        ):
            if count:
                raise NonFiniteError(
                    f"By step {step:,}, {count:,} cells of {name} that were finite have become NaN "
                    "or infinite. The step may be unstable, or may spread a NaN of the inputs."
                )

    def _witnessed(self, steps: int) -> float:
        if self._witness is None:
            return 0.0
        stepper = self._stepper
        with stepper.space.lane(True):
            if steps not in self._foresights:
                before, after = (stepper.foresee(self._witness, n) for n in (steps - 1, steps))
                self._foresights = {steps: (before, after)}
            (run_old, old), (run_new, new) = self._foresights[steps]
            run_old()
            run_new()
            earlier, later = self._on_host(old), self._on_host(new)
        if any(self._lost(self._witness, later)):
            return math.nan  # It outweighs the other blocks' changes, so all cells are looked at.
        return max(map(_largest, map(_distance, earlier, later)))

    def _compare_all(self) -> tuple[float, bool]:
        """The largest change in the next step, and whether a cell is lost after it."""
        stepper, largest, lost = self._stepper, -1.0, False
        for tile in self._tiles():
            with stepper.space.lane(True):
                run, results = stepper.foresee(tile, 1)
                run()
                old, new = map(self._on_host, ([own.view(tile) for own in stepper.own], results))
            lost = lost or any(self._lost(tile, new))
            for change in map(_distance, old, new):
                if (most := _largest(change)) > largest:
                    cell = np.unravel_index(np.argmax(change == most), change.shape)
                    largest, self._witness = most, _around(tile, cell)
        self._foresights = {}
        return largest, lost

    def _tiles(self) -> Iterator[Box]:
        box = self._stepper.box
        for tile in box.tiles(tile_shape(box.shape, _TILE)):
            self._context.link.check()
            yield tile

    def _on_host(self, pieces: Sequence[Piece]) -> list[Any]:
        return [self._stepper.space.to_host(piece.data) for piece in pieces]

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
