"""Measuring the latency and the bandwidth of an exchange between the current workers."""

from __future__ import annotations

import statistics
import time
from typing import NamedTuple

import numpy as np

from hpcarrays.extension.runtime import (
    Driver,
    Job,
    Message,
    Outline,
    Partition,
    RankContext,
    Result,
    Workers,
)

_SMALL, _LARGE = 64, 2**22  # bytes
_TRIALS = 15


class LinkSpeed(NamedTuple):
    """The latency of an exchange in seconds, and its bandwidth. One worker alone has neither.

    The bandwidth is the bytes that a worker receives in a second while it sends as many.
    """

    transport: str
    latency: float | None
    bandwidth: float | None


def measure_link() -> LinkSpeed:
    """Time small and large exchanges between the current workers."""
    partition = Partition(((1,) * len(Workers.current().memory),))
    job = Job(_exchanges, partition, "cpu", outline=Outline("measuring the link"))
    found: LinkSpeed = Driver().run(lambda team: team.run(job, []))[1]
    return found


def _exchanges(context: RankContext, chunks: object) -> Result[LinkSpeed]:
    """The block program: exchanges around a ring, from host memory. The slowest worker counts."""
    link, seconds = context.link, []
    if link.size == 1:
        return Result([], LinkSpeed(link.name, None, None))
    peers = {(link.rank + step) % link.size for step in (-1, 1)}
    for size in (_SMALL, _LARGE):
        channel, trials = link.channel(*({p: Message(size) for p in peers} for _ in range(2))), []
        for _ in range(_TRIALS):
            began = time.perf_counter()
            # Two in a row, since a worker that is late finds its message there at once.
            for _ in range(2):
                channel.start()
                channel.finish()
            trials.append((time.perf_counter() - began) / 2)
        seconds.append(statistics.median(trials))
    small, large = context.collectives.all_reduce(seconds, np.maximum).tolist()
    bandwidth = len(peers) * _LARGE / max(large - small, large / 10)
    return Result([], LinkSpeed(link.name, small, bandwidth))
