"""Finding out whether a step changed any cell by more than a tolerance.

To compare the whole grid would cost several passes over it, and a copy. But one cell that moves is
enough to go on. So each block keeps a small box around the cell that last moved most, and works
that out ahead. All cells are compared only when no block's box moves.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hpcarrays.backends.pieces import Piece
from hpcarrays.layout.box import Box, tile_shape
from hpcarrays.resident.stepping import Stepper
from hpcarrays.resident.teams.team import Seat

_TILE = 2**20  # cells that are compared at once
_WITNESS = 2**9  # cells

_Foresight = tuple[Callable[[], None], list[Piece]]


class Convergence:
    def __init__(self, seat: Seat, stepper: Stepper, tolerance: float) -> None:
        self._seat, self._stepper, self._tolerance = seat, stepper, tolerance
        self._witness: Box | None = None
        self._foresights: dict[int, tuple[_Foresight, _Foresight]] = {}

    def advance(self, steps: int) -> float | None:
        """Returns the largest change in the last step, or None if it is past the tolerance."""
        stepper, reduce = self._stepper, self._seat.collectives.all_reduce
        if reduce(self._witnessed(steps), np.maximum) > self._tolerance:
            stepper.advance(steps)
            return None
        if steps > 1:
            stepper.advance(steps - 1)
        change = float(reduce(self._compare_all(), np.maximum))
        stepper.advance(1)
        return change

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
            return max(map(_largest, self._changes(old, new)))

    def _compare_all(self) -> float:
        stepper, largest = self._stepper, -1.0
        for tile in stepper.box.tiles(tile_shape(stepper.box.shape, _TILE)):
            self._seat.link.check()
            with stepper.space.lane(True):
                run, new = stepper.foresee(tile, 1)
                run()
                changes = self._changes([own.view(tile) for own in stepper.own], new)
            for change in changes:
                if (most := _largest(change)) > largest:
                    cell = np.unravel_index(np.argmax(change == most), change.shape)
                    largest, self._witness = most, _around(tile, cell)
        self._foresights = {}
        return largest

    def _changes(self, old: Sequence[Piece], new: Sequence[Piece]) -> list[Any]:
        to_host = self._stepper.space.to_host
        return [_distance(to_host(a.data), to_host(b.data)) for a, b in zip(old, new, strict=True)]


def _distance(old: Any, new: Any) -> Any:
    if old.dtype.kind != "f":
        return (np.maximum(old, new) - np.minimum(old, new)).view(f"u{old.itemsize}")
    with np.errstate(all="ignore"):
        return np.abs(new - old)


def _largest(change: Any) -> float:
    """NaN does not count."""
    return float(np.fmax.reduce(change, None, initial=0))


def _around(tile: Box, cell: Sequence[Any]) -> Box:
    sizes = tile_shape(tile.shape, _WITNESS)
    first = [start + int(i) - n // 2 for start, i, n in zip(tile.start, cell, sizes, strict=True)]
    return Box.of_shape(sizes).shift(first) & tile
