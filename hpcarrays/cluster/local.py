"""Workers on this machine."""

from __future__ import annotations

import logging
import multiprocessing
import os
import sys
from collections.abc import Callable
from typing import Any

from dask.system import CPU_COUNT
from distributed import Client, LocalCluster

from hpcarrays.errors import UnavailableError
from hpcarrays.resident.teams.worker import Hosting

LOOPBACK = "127.0.0.1"


class OwningClient(Client):
    """A client whose cluster ends with it."""

    def __init__(self, address: Any, end: Callable[[], object], **options: Any) -> None:
        self._end: Callable[[], object] | None = end
        Client.__init__(self, address, **options)

    def close(self, *args: Any, **kwargs: Any) -> Any:
        end, self._end = self._end, None
        try:
            return Client.close(self, *args, **kwargs)
        finally:
            if end:
                end()


def start_locally(workers: int, threads: int | None) -> Client:
    if getattr(multiprocessing.current_process(), "_inheriting", False):
        # This is a worker, which has got here by importing the script. Its parent says so.
        sys.stdout.flush()
        os._exit(1)
    try:
        cluster = LocalCluster(
            n_workers=workers,
            threads_per_worker=threads or max(CPU_COUNT // workers, 1),
            host=LOOPBACK,
            dashboard_address=f"{LOOPBACK}:0",
            silence_logs=logging.ERROR,
            plugins=[Hosting()],
        )
    except RuntimeError as error:
        raise UnavailableError(
            "The workers did not start. Each imports the script, so put connect() under "
            f'`if __name__ == "__main__":`. ({error})'
        ) from None
    return OwningClient(cluster, cluster.close)
