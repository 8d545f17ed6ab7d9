"""Refusing runs that cannot fit in memory, before any of it is taken."""

from __future__ import annotations

import math

from dask.utils import format_bytes

from hpcarrays.errors import TooLargeError
from hpcarrays.grid.partition import Partition
from hpcarrays.plan.domain import Domain
from hpcarrays.workers import Workers


def check_memory(
    domain: Domain,
    partition: Partition,
    rounds: int,
    cell_bytes: int,
    workers: Workers,
    device: tuple[str, int] | None = None,
) -> None:
    """Raise if even the least that a lazy run holds at once is more than the memory.

    `cell_bytes` counts each updated field twice, as it is read and as it is written.

    `device` is the name and the memory of this process's GPU, if the chunks are to be there.
    """
    block = [max(sizes) for sizes in partition.chunks]
    chunk = math.prod(block) * cell_bytes
    # A run streams along one axis at best. Each round trails the one before by a layer of blocks.
    coupled = [any(reach) for reach in domain.reach]
    whole = math.prod(n if c else b for n, b, c in zip(domain.shape, block, coupled, strict=True))
    layers = max((n for n, c in zip(partition.counts, coupled, strict=True) if c), default=1)
    held = max(chunk, whole * cell_bytes * min(rounds + 1, layers) // layers // 2)
    if device:
        owner, limit = device[0], float(device[1])
    elif held < 2**28 and not workers.memory:
        return
    elif workers.local:
        from distributed.system import MEMORY_LIMIT

        limit, owner = float(MEMORY_LIMIT), "this machine"
    else:
        # Workers spill to disk what they are not using.
        limit, owner, held = max(workers.memory.values(), default=math.inf), "a worker", chunk
    if held > limit:
        fix = "Use smaller chunks" if chunk > limit else "Use a cluster, fewer steps at a time"
        raise TooLargeError(
            f"A grid of shape {domain.shape}, in chunks of {tuple(block)}, needs at least "
            f"{format_bytes(held)} of memory at once, and {owner} has {format_bytes(int(limit))}. "
            f"{fix}, or a smaller grid."
        )
