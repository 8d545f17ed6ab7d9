"""Load balancing: giving a slow worker a smaller block.

Speeds come from the last `Auto` schedule on those workers, or from a trial before a long run.
"""

from __future__ import annotations

import asyncio
import math
import time
import weakref
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import dask
import numpy as np

from hpcarrays.backends.choice import open_strategy
from hpcarrays.backends.pieces import Piece
from hpcarrays.frontend.arguments import parse_arguments
from hpcarrays.frontend.stencil import Stencil
from hpcarrays.frontend.symbols import Symbol
from hpcarrays.grid.partition import Partition, shared_out
from hpcarrays.plan.cost import is_on_device
from hpcarrays.workers import Workers

if TYPE_CHECKING:
    from distributed import Worker

_UNEQUAL = 1.4  # times the slowest worker's speed; less may be noise
_LONG_RUN = 2**34  # steps of Jacobi on a cell, for each thread; a device does a hundred times more
_SMALLEST_BLOCK = 2**18  # cells; a smaller one waits more than it computes
_TRIALS = (0.2, 0.8)  # seconds; the second confirms that workers are unequal
_FRESH = 600.0  # seconds
_ROOM = 64  # bytes for each cell of the largest block, which a worker must have

_known: weakref.WeakKeyDictionary[object, tuple[float, Mapping[str, float]]] = (
    weakref.WeakKeyDictionary()
)


def note_speeds(workers: Workers, speeds: Mapping[str, float]) -> None:
    """Remember the workers' speeds, by address, for the next runs on this cluster."""
    _known[workers.client] = time.monotonic(), speeds


def blocks_for(
    workers: Workers,
    shape: Sequence[int],
    count: int,
    costs: Sequence[float],
    backend: str,
    work: float = 0,
) -> Partition:
    """As `Partition.compact`, but unequal workers get slabs in proportion to their speeds.

    `work` is that of the run, if it is known, in steps of Jacobi on a cell.
    """
    even, addresses = Partition.compact(shape, count, costs), list(workers.memory)
    if not 1 < count == len(addresses) or not dask.config.get("hpcarrays.balance", True):
        return even
    when, known = _known.get(workers.client, (0.0, {}))
    stale = not known.keys() >= set(addresses) or time.monotonic() - when > _FRESH
    long = work > _LONG_RUN * (100 * count if is_on_device(backend) else workers.threads)
    if stale and long and math.prod(shape) >= count * _SMALLEST_BLOCK:
        note_speeds(workers, known := _measure(workers, backend))
    speeds = [known.get(address, 0.0) for address in addresses]
    if not 0 < _UNEQUAL * min(speeds) < max(speeds):
        return even
    axis = min(range(len(shape)), key=lambda axis: (shape[axis] < count, costs[axis] / shape[axis]))
    largest = math.prod(shape) * max(speeds) / sum(speeds)
    if shape[axis] < count or _ROOM * largest > min(workers.memory.values()):
        return even
    sizes = tuple(1 + size for size in shared_out(shape[axis] - count, speeds))
    return Partition(tuple(sizes if each == axis else (n,) for each, n in enumerate(shape)))


def _measure(workers: Workers, backend: str) -> dict[str, float]:
    """Each worker's speed, from trials on all of them at once, as they will run."""
    speeds: dict[str, float] = {}
    for seconds in (0, *_TRIALS):  # The first compiles.
        speeds = workers.client.run(
            _trial_in_thread,
            backend,
            seconds,
            workers=list(workers.memory),
            on_error="ignore",
        )
        if not speeds or (seconds and max(speeds.values()) < _UNEQUAL * min(speeds.values())):
            break
    return speeds


async def _trial_in_thread(backend: str, seconds: float, dask_worker: Worker) -> float:
    """Run `trial` on a worker without blocking its event loop."""
    return await asyncio.to_thread(trial, backend, seconds, dask_worker.state.nthreads)


def trial(backend: str, seconds: float, threads: int) -> float:
    """This process's speed on Jacobi's stencil, in cell updates a second."""

    def jacobi(u: Symbol) -> object:
        return 0.25 * (u[1, 0] + u[-1, 0] + u[0, 1] + u[0, -1])

    u, steps = np.ones((8192 if is_on_device(backend) else 512 * threads, 2048), np.float32), 16
    scheme = parse_arguments(Stencil(jacobi), (u,), {}, "fixed", None).scheme
    strategy, box = open_strategy(scheme, backend, u.shape, steps), scheme.grid
    space = strategy.space
    with space.stream(False):
        fields = [[Piece(box, space.to_chunk(space.from_chunk(u)))]]
        began, rounds = time.perf_counter(), 0
        while not rounds or time.perf_counter() - began < seconds:
            strategy.advance(fields, box, steps, box, threads)
            rounds += 1
    return rounds * u.size * steps / (time.perf_counter() - began)
