"""Asking the scheduler which workers there are."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from hpcarrays.errors import UnavailableError

if TYPE_CHECKING:
    from distributed import Client

_LOST = "The client has closed, or has lost its scheduler."


def roll_call(client: Client) -> dict[str, dict[str, Any]]:
    """What the scheduler knows of each worker, by address.

    `Client.scheduler_info` will not do. In the Dask that dask-cuda pins, it returns a copy that a
    timer also writes, with no workers in it. So now and then all would seem to have gone.
    """
    if client.status != "running" or client.scheduler is None:
        raise UnavailableError(_LOST)
    try:
        return dict(client.sync(client.scheduler.identity, n_workers=-1)["workers"])
    except OSError:
        raise UnavailableError(_LOST) from None
