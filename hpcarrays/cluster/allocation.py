"""The cores and memory that this process was given: by a launcher, by Slurm, or by the machine."""

from __future__ import annotations

import contextlib
import os
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from dask.system import CPU_COUNT

_LAUNCHER_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE")
# Slurm's comes last: another launcher's ranks all inherit it from the batch script.
_LOCAL_RANKS = (
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "PALS_LOCAL_RANKID",
    "PMI_LOCAL_RANK",
    "SLURM_LOCALID",
)


class Resources(NamedTuple):
    """The node that a process is on, and what it may use there.

    `cores` are those that it may run on, and `allowed` how many at once. `per_task` is the cores
    that Slurm gives each task, or 0.
    """

    host: str
    node: str
    cores: tuple[int, ...]
    allowed: int
    per_task: int
    memory: int

    @classmethod
    def current(cls) -> Resources:
        from distributed.system import MEMORY_LIMIT

        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(CPU_COUNT)
        on_node = _number("SLURM_CPUS_ON_NODE")
        mebibytes = _number("SLURM_MEM_PER_NODE") or _number("SLURM_MEM_PER_CPU") * on_node
        return cls(
            host := socket.gethostname(),
            os.environ.get("SLURMD_NODENAME", host),
            tuple(sorted(cores, key=_position)),
            min(on_node or CPU_COUNT, CPU_COUNT),
            _number("SLURM_CPUS_PER_TASK"),
            min(mebibytes * 2**20 or MEMORY_LIMIT, MEMORY_LIMIT),
        )


class WorkerShare(NamedTuple):
    """A worker's part of its node. If there are `cores`, it is bound to them."""

    threads: int
    memory: int
    cores: tuple[int, ...]


def share_of(rank: int, resources: Sequence[Resources], threads: int | None) -> WorkerShare:
    """Divide a node among its ranks, and give the share of `rank`.

    Ranks are bound only if they fill the cores that they have in common. Otherwise another job may
    be on some of those, and nothing says on which.
    """
    mine = resources[rank]
    here = [r for r, theirs in enumerate(resources) if theirs.node == mine.node]
    sharers = [r for r in here if not set(mine.cores).isdisjoint(resources[r].cores)]
    each, rest = divmod(mine.allowed, len(sharers))
    counts = [
        threads or min(mine.per_task, mine.allowed) or max(each + (i < rest), 1)
        for i in range(len(sharers))
    ]
    turn, alike = sharers.index(rank), all(resources[r].cores == mine.cores for r in sharers)
    bound = alike and len(sharers) > 1 and sum(counts) == len(mine.cores)
    cores = mine.cores[sum(counts[:turn]) :][: counts[turn]] if bound else ()
    return WorkerShare(counts[turn], mine.memory // len(here), cores)


def launched_ranks() -> int:
    """How many processes a launcher says that it started, or 0 without one."""
    ranks = next(filter(None, map(_number, _LAUNCHER_SIZES)), 0)
    # A shell or a batch script is a step of one task too.
    tasks = _number("SLURM_STEP_NUM_TASKS")
    return ranks or (tasks if tasks > 1 else 0)


def local_rank() -> int:
    """This process's number among the ranks on its node. It is known before MPI starts."""
    return next((_number(name) for name in _LOCAL_RANKS if name in os.environ), 0)


def is_in_slurm() -> bool:
    return "SLURM_JOB_ID" in os.environ


def _number(name: str) -> int:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() else 0


def _position(core: int) -> tuple[int, int, int]:
    """A sort key that keeps a socket's cores together, and a core's hardware threads."""
    folder = Path(f"/sys/devices/system/cpu/cpu{core}/topology")
    with contextlib.suppress(OSError, ValueError):
        socket_, own = (int((folder / n).read_text()) for n in ("physical_package_id", "core_id"))
        return socket_, own, core
    return 0, core, core
