"""Taking in the messages that a failed run leaves under way.

MPI may hang or crash as it ends, if a message that was sent has never been received.
"""

from __future__ import annotations

import atexit
import contextlib
import threading
import time
from collections.abc import Iterable

from mpi4py import MPI

_LOOK_EVERY = 0.05  # seconds
_LAST_WAIT = 5.0


class _Strays:
    """The tags and requests of failed runs, which a thread sees to their end."""

    def __init__(self) -> None:
        self._tags: list[int] = []
        self._requests: list[MPI.Request] = []
        self._lock, self._ending = threading.Lock(), threading.Event()

    def adopt(self, tag: int, requests: Iterable[MPI.Request] = ()) -> None:
        """Receive all that comes under `tag`, which is never used again, and end `requests`."""
        with self._lock:
            if not self._tags:
                threading.Thread(
                    target=self._poll_until_exit, name="hpcarrays-mpi", daemon=True
                ).start()
                atexit.register(self._end)
            self._tags.append(tag)
            self._requests += requests

    def _poll_until_exit(self) -> None:
        while not self._ending.wait(_LOOK_EVERY):
            with self._lock:
                if not (self._ending.is_set() or MPI.Is_finalized()):
                    self._poll()

    def _end(self) -> None:
        self._ending.set()
        deadline = time.monotonic() + _LAST_WAIT
        with self._lock:
            while not MPI.Is_finalized() and self._poll() and time.monotonic() < deadline:
                time.sleep(_LOOK_EVERY)

    def _poll(self) -> bool:
        """Receive what has come, and say whether anything is still under way."""
        status = MPI.Status()
        for tag in self._tags:
            while message := MPI.COMM_WORLD.Improbe(MPI.ANY_SOURCE, tag, status):
                self._requests.append(message.Irecv(bytearray(status.Get_count())))
        self._requests = [request for request in self._requests if not _has_ended(request)]
        return bool(self._requests)


def _has_ended(request: MPI.Request) -> bool:
    with contextlib.suppress(MPI.Exception):  # That is a message of the wrong size.
        if not request.Test():
            return False
    if request:
        request.Free()
    return True


adopt = _Strays().adopt
