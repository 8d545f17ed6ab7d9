"""Bringing the clocks of several processes to that of process 0.

Each clock gets an offset at the trace's start and another at its end, so it may drift. Pings give
the first guess. That is then moved as little as lets every message arrive after it was sent.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_ROUNDS = 12
_PERIODS = 8  # In each round, the worst message of each pair and period joins the fit.
_COST_OF_A_LATE_SEND = 1e3
_MOST_DRIFT = 0.01
_MARGIN = 10  # nanoseconds, against rounding


class Ping(NamedTuple):
    """One reading of another process's clock.

    Process 0 asked at `asked` and had the answer at `answered`. The other's clock said `read`.
    """

    asked: int
    read: int
    answered: int


class Precedence(NamedTuple):
    """Pairs of moments whose true order is known, such as a send and its receive.

    What process `first` saw at `earlier` came before what `second` saw at `later`.
    """

    first: NDArray[np.int64]
    earlier: NDArray[np.int64]
    second: NDArray[np.int64]
    later: NDArray[np.int64]


def first_offset(pings: Sequence[Ping], same_host: bool) -> int:
    """A first guess at what to add to the other's clock, from the quickest ping.

    Processes on one host nearly always share their clock.
    """
    if not pings or (same_host and all(p.asked <= p.read <= p.answered for p in pings)):
        return 0
    best = min(pings, key=lambda ping: ping.answered - ping.asked)
    return (best.asked + best.answered) // 2 - best.read


class ClockCorrections:
    """A linear correction to each process's clock, fitted so that `order` holds.

    It is for times that have their first offsets, and run from about 0 to about `length`.
    """

    def __init__(self, order: Precedence, count: int, length: int) -> None:
        self._length, self._ends = max(length, 1), np.zeros((count, 2))
        period = np.clip(order.later * _PERIODS // self._length, 0, _PERIODS - 1)
        group = (order.first * count + order.second) * _PERIODS + period
        chosen = np.zeros(0, int)
        for _ in range(_ROUNDS):
            gap = self(order.second, order.later) - self(order.first, order.earlier)
            wrong = np.flatnonzero(gap < 0)
            wrong = wrong[np.argsort(gap[wrong])]
            new = np.setdiff1d(wrong[np.unique(group[wrong], return_index=True)[1]], chosen)
            if not new.size:
                break
            chosen = np.append(chosen, new)
            self._fit(Precedence(*(column[chosen] for column in order)))

    def __call__(self, process: NDArray[np.int64], times: NDArray[np.int64]) -> NDArray[np.int64]:
        (start, end), along = self._ends[process].T, times / self._length
        shifts: NDArray[np.float64] = np.rint(start + (end - start) * along)
        return times + shifts.astype(np.int64)

    def _fit(self, order: Precedence) -> None:
        """A linear programme in microseconds: the offsets' two signs, and each message's slack."""
        from scipy import optimize, sparse

        rows, size = np.arange(len(order.first)), self._ends.size

        def weights(process: NDArray[np.int64], times: NDArray[np.int64]) -> sparse.csr_array:
            along = times / self._length
            cells = np.tile(rows, 2), np.append(2 * process, 2 * process + 1)
            return sparse.csr_array((np.append(1 - along, along), cells), (len(rows), size))

        moves = (weights(order.first, order.earlier) - weights(order.second, order.later))[:, 2:]
        drifts = sparse.kron(sparse.eye_array(size // 2 - 1), [[1, -1], [-1, 1]])
        slack = -sparse.eye_array(len(rows))
        matrix = sparse.block_array([[moves, -moves, slack], [drifts, -drifts, None]])
        room = order.later - order.earlier - _MARGIN, [_MOST_DRIFT * self._length] * (size - 2)
        costs = np.append(np.ones(2 * (size - 2)), np.full(len(rows), _COST_OF_A_LATE_SEND))
        found = optimize.linprog(costs, matrix, np.append(*room) / 1e3)
        if found.success:
            up, down = found.x[: 2 * (size - 2)].reshape(2, -1, 2)
            self._ends[1:] = (up - down) * 1e3
