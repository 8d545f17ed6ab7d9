"""`connect`: one call that finds or starts workers, however the script was started."""

from __future__ import annotations

import faulthandler
import importlib
import os
from typing import TYPE_CHECKING

from hpcarrays.errors import BadTypeError, BadValueError, DeadlineError, UnavailableError
from hpcarrays.layout.axes import whole_number

if TYPE_CHECKING:
    from distributed import Client

_MOST_LOCAL_WORKERS = 1024
_LAUNCHER_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE")


def connect(
    address: str | None = None, workers: int | None = None, threads: int | None = None
) -> Client:
    """A `distributed.Client`, which becomes the default. Closing it ends what it started.

    Under `mpiexec` or `srun`, every rank becomes a worker. Only rank 0 returns from this call and
    runs the rest of the script; the others end inside it. Otherwise workers are started on this
    machine, and listen on loopback only.

    Parameters
    ----------
    address
        Of a scheduler that is running already.
    workers
        How many processes to start; by default one, with all cores. With an address, how many to
        wait for.
    threads
        For each worker. By default the cores are shared out.
    """
    if workers is not None:
        workers = whole_number(workers, "workers", 1)
    if threads is not None:
        threads = whole_number(threads, "threads", 1)
    if address is not None:
        return _join(address, workers, threads)
    if ranks := _launched_ranks():
        if workers not in (None, ranks):
            raise BadValueError(
                f"workers is {workers}, but the launcher started {ranks} ranks, and each is a "
                "worker. Leave workers out."
            )
        _wait_for_every_rank_to_reach_connect()
        from hpcarrays.cluster.mpi import start_under_mpi

        return start_under_mpi(ranks, threads)
    if (workers or 1) > _MOST_LOCAL_WORKERS:
        raise BadValueError(f"workers is {workers:,}, past the limit of 1,024 on one machine.")
    from hpcarrays.cluster.local import start_locally

    return start_locally(workers or 1, threads)


def _launched_ranks() -> int:
    """How many processes a launcher says that it started, or 0 without one."""
    for name in _LAUNCHER_SIZES:
        if name in os.environ:
            return int(os.environ[name])
    # A shell or a batch script is a step of one task too.
    tasks = int(os.environ.get("SLURM_STEP_NUM_TASKS", 0))
    return tasks if tasks > 1 else 0


def _wait_for_every_rank_to_reach_connect() -> None:
    """Starting MPI waits for all ranks, for ever if one has failed, and holds the GIL meanwhile.

    `faulthandler` can end the process without it, and prints this function's name.
    """
    from hpcarrays.resident.teams.cluster import start_timeout

    faulthandler.dump_traceback_later(start_timeout(), file=2, exit=True)
    try:
        for name in ("cryptography", "mpi4py.MPI"):
            importlib.import_module(name)
    except (ImportError, RuntimeError) as error:
        raise UnavailableError(
            "Running under a launcher needs an MPI library and this package's 'mpi' extra "
            f"({error})."
        ) from None
    finally:
        faulthandler.cancel_dump_traceback_later()


def _join(address: object, workers: int | None, threads: int | None) -> Client:
    from distributed import Client

    from hpcarrays.resident.teams.cluster import start_timeout

    if not isinstance(address, str):
        raise BadTypeError(f"address must be text, such as 'tcp://host:8786', not {address!r}.")
    if threads:
        raise BadValueError("The workers at an address have their threads. Leave threads out.")
    try:
        client = Client(address)
    except (OSError, ValueError) as error:
        raise UnavailableError(f"No scheduler answers at {address!r}: {error}") from None
    try:
        if workers:
            client.wait_for_workers(workers, start_timeout())
    except TimeoutError:
        count = len(client.nthreads())
        client.close()
        raise DeadlineError(
            f"{count} of {workers} workers came to {address} in {start_timeout():g} s. Look at "
            "their logs, or raise hpcarrays.start-timeout."
        ) from None
    return client
