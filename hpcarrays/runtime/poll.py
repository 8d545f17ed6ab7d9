"""Spreading a signal to all blocks, and reporting progress, without holding up their steps."""

from __future__ import annotations

import time

import numpy as np

from hpcarrays.runtime.teams.team import RankContext
from hpcarrays.runtime.transports.collectives import Gathering

_POLL = 0.25  # seconds


class Poll:
    """Now and then, the blocks tell each other of signals. That travels under a round's work."""

    def __init__(self, context: RankContext) -> None:
        self._context, self._gathering = context, Gathering(context.link, 16)
        self._rounds, self._left, self._last = 1, 1, time.perf_counter()

    def start(self) -> None:
        self._left -= 1
        if not self._left:
            now = time.perf_counter()
            rounds = int(self._rounds * min(_POLL / max(now - self._last, 1e-9), 4))
            self._gathering.start(np.array([self._context.signal(), max(rounds, 1)]), "poll")
            self._last = now

    def finish(self, step: int) -> int:
        if self._left:
            return 0
        signals, rounds = self._gathering.finish().T
        self._left = self._rounds = int(rounds.min())
        self._context.report(step)
        return int(signals.max())
