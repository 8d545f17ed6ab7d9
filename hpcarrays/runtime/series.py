"""Time series that the blocks sample at points, and moving them to and from block 0."""

from __future__ import annotations

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from hpcarrays.backends.space import Message
from hpcarrays.grid.partition import Partition
from hpcarrays.ir.points import Points
from hpcarrays.runtime.teams.team import RankContext

ScalarT = TypeVar("ScalarT", bound=np.generic)


class Record:
    """One block's share of a time series at some points, which can be gathered on block 0.

    `own` holds the values at the points that lie in this block, by step and point.
    """

    def __init__(
        self, context: RankContext, partition: Partition, points: Points, steps: int, dtype: str
    ) -> None:
        rank, size = context.link.rank, steps * np.dtype(dtype).itemsize
        self._numbers = {
            owner: points.within(partition.box(partition.index(owner)))
            for owner in ([rank] if rank else range(len(partition)))
        }
        messages = {owner: Message(size * len(n)) for owner, n in self._numbers.items()}
        self._parts = {
            owner: message.host.view(dtype).reshape(steps, len(self._numbers[owner]))
            for owner, message in messages.items()
        }
        self.own, self._rank, self._count = self._parts[rank], rank, len(points.cells)
        used = {owner: m for owner, m in messages.items() if owner and m.host.size}
        sends, receives = ({0: used[rank]} if used else {}, {}) if rank else ({}, used)
        self._channel = context.link.channel(sends, receives)

    def gather(self) -> NDArray[np.floating]:
        """The values at all points on block 0, and at none on the others. All blocks call it."""
        self._channel.start()
        self._channel.finish()
        if self._rank or self.own.shape[1] == self._count:
            return self.own[:, :0] if self._rank else self.own
        whole = np.empty((len(self.own), self._count), self.own.dtype)
        for owner, part in self._parts.items():
            whole[:, self._numbers[owner]] = part
        return whole


def broadcast(context: RankContext, values: NDArray[ScalarT]) -> NDArray[ScalarT]:
    """Give every block the `values` of block 0. The others pass the same shape and type."""
    link, message = context.link, Message(values.nbytes)
    found = message.host.view(values.dtype).reshape(values.shape)
    found[...] = values
    to_all = dict.fromkeys(range(1, link.size), message)
    channel = link.channel({}, {0: message}) if link.rank else link.channel(to_all, {})
    channel.start()
    channel.finish()
    return found
