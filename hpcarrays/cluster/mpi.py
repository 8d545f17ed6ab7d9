"""A Dask cluster on the ranks of an MPI job: a worker on each, and the scheduler on rank 0 too.

The workers have no nannies, since MPI cannot be used in a child process.
"""

from __future__ import annotations

import asyncio
import atexit
import contextlib
import logging
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Sequence
from concurrent.futures import Future
from typing import NoReturn

import dask
from distributed import Scheduler, SchedulerPlugin, Security, Worker, WorkerPlugin
from distributed.utils import get_ip, get_ip_interface
from mpi4py import MPI

from hpcarrays.cluster.allocation import Resources, share_of
from hpcarrays.cluster.client import ConnectedClient
from hpcarrays.cluster.credentials import LOOPBACK, new_credentials
from hpcarrays.cluster.external import await_workers
from hpcarrays.cluster.gate import Preloads, preloads
from hpcarrays.cluster.gpus import OnGpu
from hpcarrays.cluster.local import QuietEnd
from hpcarrays.errors import UnavailableError
from hpcarrays.runtime.teams.cluster import start_timeout
from hpcarrays.runtime.teams.worker import Hosting

_CLOSE_WITHIN = 20.0  # seconds
_used = threading.Event()


class _WorkerOptions(Preloads):
    """The keyword arguments of one rank's worker."""

    name: int
    nthreads: int
    memory_limit: int
    plugins: tuple[WorkerPlugin, ...]
    host: str | None
    security: Security
    protocol: str
    dashboard_address: str


def start_under_mpi(
    ranks: int, threads: int | None, gpu: str | None, gpus: Sequence[str]
) -> ConnectedClient:
    """Start this rank's worker. Rank 0 starts the scheduler too, and alone returns.

    This rank has taken `gpu`, of the `gpus` that it sees.
    """
    world = MPI.COMM_WORLD
    if _used.is_set():
        raise UnavailableError(
            "Under MPI, connect() works once: the other ranks end with its client. Keep that open."
        )
    if world.size != ranks:
        raise UnavailableError(
            f"The launcher started {ranks} tasks, but MPI sees {world.size}. Give srun the "
            "--mpi= that this MPI library speaks, such as --mpi=pmi2 or --mpi=pmix."
        )
    _used.set()
    logging.getLogger("distributed").setLevel(logging.WARNING)
    if not _barrier(start_timeout()):
        abort(f"Not every rank reached connect() in {start_timeout():g} s.")
    # The scheduler runs whatever it is sent, so only the job's ranks get these credentials.
    security = world.bcast(None if world.rank else new_credentials())
    host, options = _worker_options(threads, gpu, gpus, security)
    if world.rank:
        _serve(options)
    return _Leader(host, options).client


def _worker_options(
    threads: int | None, gpu: str | None, gpus: Sequence[str], security: Security
) -> tuple[str, _WorkerOptions]:
    """Take this rank's share of its node. Returns where to listen, and the worker's options."""
    world = MPI.COMM_WORLD
    places, taken, seen = zip(*world.allgather((Resources.current(), gpu, gpus)), strict=True)
    share = share_of(world.rank, places, threads)
    if share.cores:
        os.sched_setaffinity(0, share.cores)
    there = {(place.node, each) for place, some in zip(places, seen, strict=True) for each in some}
    idle = there - {(place.node, each) for place, each in zip(places, taken, strict=True)}
    if idle and not world.rank:
        warnings.warn(f"{len(idle)} GPU(s) stay idle. Start a rank for each.", stacklevel=5)
    options: _WorkerOptions = {
        "name": world.rank,
        "nthreads": share.threads,
        "memory_limit": share.memory,
        "plugins": (Hosting(), QuietEnd(), *[OnGpu()] * bool(gpu)),
        "host": None,
        "security": security,
        "protocol": "tls",
        "dashboard_address": f"{LOOPBACK}:0",
        **preloads("worker"),
    }
    if interface := dask.config.get("hpcarrays.interface", None):
        try:
            options["host"] = get_ip_interface(interface)
        except ValueError as error:
            abort(f"hpcarrays.interface cannot be used on {places[world.rank].host}: {error}")
    alone = len({place.host for place in places}) == 1
    return options["host"] or (LOOPBACK if alone else get_ip()), options


def _serve(options: _WorkerOptions) -> NoReturn:
    """Run the worker of a rank other than 0 until the cluster closes, and then exit."""

    async def work() -> None:
        async with Worker(address, death_timeout=start_timeout(), **options) as worker:
            await worker.finished()

    address = _broadcast_address(None)
    # These reach every rank, and are for the script to answer.
    for number in (signal.SIGINT, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
    try:
        asyncio.run(work())
    except Exception as error:
        abort(f"The worker on rank {MPI.COMM_WORLD.rank} failed: {error!r}")
    if not _barrier(_CLOSE_WITHIN):
        abort(f"Rank {MPI.COMM_WORLD.rank} has lost the scheduler on rank 0.")
    _barrier(float("inf"))  # MPI's own wait at exit spins, and the script may go on for long.
    sys.exit(0)


class _Leader(SchedulerPlugin):
    """Rank 0: the scheduler and a worker run on another thread, and the script on this one."""

    def __init__(self, host: str, options: _WorkerOptions) -> None:
        self._ending = False
        started: Future[str] = Future()
        self._thread = threading.Thread(
            target=lambda: asyncio.run(self._host(host, options, started)), daemon=True
        )
        self._thread.start()
        try:
            address = _broadcast_address(started.result(start_timeout()))
            self.client = ConnectedClient(address, self._end, security=options["security"])
            await_workers(self.client, MPI.COMM_WORLD.size, "the job's output")
        except Exception as error:
            abort(f"The cluster did not start: {error!r}")
        atexit.register(self._at_exit)

    def remove_worker(self, scheduler: Scheduler, worker: str, **_: object) -> None:
        """End the job if a worker has gone, since MPI cannot go on without its rank.

        Not every launcher ends such a job itself.
        """
        if not self._ending:
            abort(f"The worker {worker} has gone. Run again to go on from the last checkpoint.")

    async def _host(self, host: str, options: _WorkerOptions, started: Future[str]) -> None:
        self._loop, self._over = asyncio.get_running_loop(), asyncio.Event()
        try:
            async with Scheduler(
                host=host,
                port=0,
                dashboard=True,
                security=options["security"],
                protocol=options["protocol"],
                dashboard_address=options["dashboard_address"],
                **preloads("scheduler"),
            ) as scheduler:
                scheduler.add_plugin(self)
                async with Worker(scheduler.address, **options):
                    started.set_result(scheduler.address)
                    await self._over.wait()
                    await scheduler.close()
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)

    def _end(self) -> None:
        self._ending = True
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._over.set)
        self._thread.join(_CLOSE_WITHIN)
        if not _barrier(_CLOSE_WITHIN):
            abort("Not every rank's worker closed.")

    def _at_exit(self) -> None:
        self.client.close()
        _barrier(_CLOSE_WITHIN)


def _broadcast_address(address: str | None) -> str:
    """Send the scheduler's address from rank 0 to all ranks, and wait until all have it.

    Some libraries move a message only while its sender calls MPI.
    """
    received: str = MPI.COMM_WORLD.bcast(address)
    if not _barrier(start_timeout()):
        abort(f"Not every rank got the scheduler's address in {start_timeout():g} s.")
    return received


def _barrier(seconds: float) -> bool:
    """Wait for all ranks, without spinning. Returns whether they got here in time."""
    request, deadline = MPI.COMM_WORLD.Ibarrier(), time.monotonic() + seconds
    while not request.Test():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.005)
    return True


def abort(message: str) -> NoReturn:
    """End every rank of the job."""
    print(f"Error: {message}", file=sys.stderr, flush=True)
    sys.stdout.flush()
    time.sleep(0.2)  # The launcher drops what it has not yet passed on.
    MPI.COMM_WORLD.Abort(1)
