"""The client that `connect` returns."""

from __future__ import annotations

import contextlib
import re
import weakref
from collections.abc import Callable
from pathlib import Path

from distributed import Client, Security
from distributed.deploy import Cluster

from hpcarrays.cluster import private_files


class ConnectedClient(Client):
    """A Dask client that, as it closes, ends what `connect` started for it.

    `end` closes its cluster, if that is its own. Its dashboard's link has the secret.
    """

    def __init__(
        self,
        address: str | Cluster,
        end: Callable[[], object] | None = None,
        security: Security | None = None,
    ) -> None:
        self.path_prefix = ""
        self._cleanup = contextlib.ExitStack()
        Client.__init__(self, address, security=security)
        if end:
            self._cleanup.callback(end)

    @property
    def dashboard_link(self) -> str:
        return re.sub("/status$", f"{self.path_prefix}/status", super().dashboard_link)

    def remove_at_close(self, path: Path | None) -> None:
        """Delete a file at `close`, or as the script ends if it never closes the client."""
        if path:
            self._cleanup.callback(weakref.finalize(self, private_files.remove, path))

    def close(self, *args: object, **kwargs: object) -> object:
        with self._cleanup.pop_all():
            return Client.close(self, *args, **kwargs)
