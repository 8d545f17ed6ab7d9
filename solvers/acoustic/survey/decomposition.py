"""The division of a survey among workers: whole shots for each, or blocks of one shot."""

from __future__ import annotations

import math

import numpy as np

from hpcarrays.errors import TooLargeError
from hpcarrays.extension.runtime import (
    Partition,
    Workers,
    blocks_for,
    check_room,
    smallest_device,
    thread_count,
)

from ..physics.scheme import WaveGrid
from .plan import SurveyPlan

_SMALLEST_BLOCK = 2**17  # cells; a smaller one waits more than it computes
_SMALL_GRID = 2**23  # cells, up to which a thread does better on a shot of its own
_STEP_COST = 10  # steps of Jacobi
_SPLIT_EFFICIENCY = 0.8
_USABLE = 0.75  # of a worker's memory, before Dask pauses it


def decompose(
    plan: SurveyPlan,
    left: int,
    workers: Workers,
    backend: str,
    size: int,
    kept: int = 0,
    memory: float = math.inf,
) -> tuple[int, Partition]:
    """Choose how many of the shots that are `left` run next, side by side, and the model's blocks.

    A shot needs `size` bytes. It does well to have `kept` more, out of a worker's `memory`.
    """
    grid, whole = plan.grid, Partition.whole(plan.grid.nodes)
    cells, device = math.prod(grid.shape), smallest_device(workers, backend)

    def check(blocks: Partition, size: int = size) -> None:
        each = size / cells / (1 if workers.local or device else _USABLE)
        check_room(extended(grid, blocks), math.ceil(each), workers, device)

    def fits(blocks: Partition, copies: int = 1) -> bool:
        try:
            # Shots that share a process only do so with room to spare.
            check(blocks, (size + kept) * copies * min(copies, 2))
        except TooLargeError:
            return False
        return kept * copies <= memory

    if plan.blocks:
        check(plan.blocks)
        return 1, plan.blocks
    if workers.local:
        check(whole)
        together = min(left, thread_count()) if cells <= _SMALL_GRID and not device else 1
        return together if fits(whole, together) else 1, whole
    count = len(workers.memory)
    worth = min(count, cells // _SMALLEST_BLOCK)
    if fits(whole) and left >= _SPLIT_EFFICIENCY * worth:
        return min(left, count), whole
    # Short rows are slow, so the last axis is the last to be cut.
    costs = (*[1] * (grid.ndim - 1), 4)
    work = _STEP_COST * cells * plan.steps
    blocks = blocks_for(workers, grid.nodes, worth if fits(whole) else count, costs, backend, work)
    check(blocks)
    return 1, blocks


def spare_memory(workers: Workers, backend: str) -> float:
    """The bytes that the smallest worker, or its device, can give to a run."""
    from distributed.system import MEMORY_LIMIT

    if device := smallest_device(workers, backend):
        return float(_USABLE * device[1])
    return min([m for m in workers.memory.values() if m < math.inf] or [MEMORY_LIMIT]) / 2


def extended(grid: WaveGrid, blocks: Partition) -> Partition:
    """A partition of the model, extended so that the blocks at its sides take the layers there."""
    chunks = [list(sizes) for sizes in blocks.chunks]
    for sizes, (start, stop), size in zip(chunks, grid.model.spans, grid.shape, strict=True):
        sizes[0] += start
        sizes[-1] += size - stop
    return Partition(tuple(map(tuple, chunks)))


def side_by_side(count: int, blocks: Partition) -> Partition:
    """The partition of `count` shots that run together: a batch, to which the model broadcasts."""
    return Partition(((1,) * count, *blocks.chunks))


def shot_bytes(grid: WaveGrid) -> int:
    """About the memory of one shot: three fields with their margins, the layers', and the model."""
    cells, itemsize = math.prod(grid.shape), np.dtype(grid.dtype).itemsize
    fields = 3 * math.prod(size + grid.order for size in grid.shape)
    thick = [2 * grid.absorb + 2 * grid.order] * (grid.ndim - 1) + [2 * grid.absorb + 48]
    layers = sum(2 * n * cells // size for n, size in zip(thick, grid.shape, strict=True))
    return (fields + layers * bool(grid.absorb)) * itemsize + 4 * math.prod(grid.nodes)
