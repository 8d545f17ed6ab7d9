"""Gathering a value from every block on every block, over any link.

A reduction is such a gathering, folded in block order by each block. So all get the same bits, on
every transport.
"""

from __future__ import annotations

from typing import cast, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hpcarrays.arrays import HostArray
from hpcarrays.backends.space import Message
from hpcarrays.runtime.transports.link import Link, out_of_step

_RADIX = 8
_MARK = 16  # bytes before each value, which say what kind of call it belongs to


class Gathering:
    """An all-gather of `size` bytes from each block, which can be started and finished apart.

    It uses Bruck's method: at each stage, a block gets all that seven others have so far.

    Up to 8 blocks need one stage, which travels between `start` and `finish`; 4096 need four.
    """

    def __init__(self, link: Link, size: int) -> None:
        rank, count = link.rank, link.size
        self._rank = rank
        # Row i is from the block i places after this one.
        self._rows = np.zeros((count, _MARK + size), np.uint8)
        self._own, self._marks = self._rows[0].data, self._rows[:, :_MARK]
        self._values = self._rows[:, _MARK:]
        self._order = (np.arange(count) - rank) % count
        self._stages = []
        have = 1
        while have < count:
            sends, receives = {}, {}
            for first in range(have, min(have * _RADIX, count), have):
                rows = min(have, count - first)
                sends[(rank - first) % count] = self._message(0, rows)
                receives[(rank + first) % count] = self._message(first, rows)
            self._stages.append(link.channel(sends, receives))
            have *= _RADIX

    def start(self, value: HostArray, purpose: str) -> None:
        self._dtype = value.dtype
        self._mark = f"{purpose:8.8}{value.dtype.str:8.8}".encode()
        self._own[:] = self._mark + value.tobytes()
        for stage in self._stages[:1]:
            stage.start()

    def finish(self) -> NDArray[np.number]:
        """Wait for all the values, and return a row for each block, in order."""
        for number, stage in enumerate(self._stages):
            if number:
                stage.start()
            stage.finish()
        if self._marks.tobytes() != self._mark * len(self._rows):
            other = [mark.tobytes() != self._mark for mark in self._marks].index(True)
            raise out_of_step(self._rank, (self._rank + other) % len(self._rows))
        return self._values.take(self._order, 0).view(self._dtype)

    def _message(self, first: int, rows: int) -> Message:
        message = Message(0)
        message.host = self._rows[first : first + rows].reshape(-1)
        return message


class Collectives:
    """All-gather, all-reduce and barrier over a link. Each call waits for all blocks."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._gatherings: dict[int, Gathering] = {}

    def all_gather(self, value: ArrayLike, purpose: str = "gather") -> NDArray[np.number]:
        """Each block's array, along a new first axis."""
        value = np.asarray(value)
        if (gathering := self._gatherings.get(value.nbytes)) is None:
            gathering = self._gatherings[value.nbytes] = Gathering(self._link, value.nbytes)
        gathering.start(value, purpose)
        return gathering.finish().reshape(self._link.size, *value.shape)

    @overload
    def all_reduce(self, value: float, operation: np.ufunc) -> np.float64 | np.int64: ...
    @overload
    def all_reduce(self, value: ArrayLike, operation: np.ufunc) -> NDArray[np.number]: ...
    def all_reduce(self, value: ArrayLike, operation: np.ufunc) -> np.number | NDArray[np.number]:
        """The blocks' values, folded in block order by `operation`."""
        # Unlike `reduce`, this never regroups.
        folds = operation.accumulate(self.all_gather(value, operation.__name__))
        return cast("np.number | NDArray[np.number]", folds[-1])

    def barrier(self) -> None:
        # No halo has this size, so a block that expects one can tell.
        self.all_gather(np.uint8(0), "barrier")
