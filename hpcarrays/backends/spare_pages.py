"""A cache of a finished run's memory pages, since new ones are slow to fault in.

They are kept for a few seconds, and the system takes them back whenever it is short of memory.
"""

from __future__ import annotations

import contextlib
import mmap
import threading
import time

KEPT_SECONDS = 10.0


class Spares:
    """Mappings that are no longer in use, by size, until `KEPT_SECONDS` after the last came.

    It takes no lock, because `keep` is a finalizer, and so can interrupt any other call.
    """

    def __init__(self) -> None:
        self._by_size: dict[int, list[mmap.mmap]] = {}
        self._until, self._watcher = 0.0, threading.Thread()

    def take(self, size: int) -> mmap.mmap | None:
        """Take out a mapping for `size` bytes, if there is one. Its contents are undefined."""
        with contextlib.suppress(KeyError, IndexError):
            return self._by_size[size].pop()
        return None

    def keep(self, size: int, memory: mmap.mmap) -> None:
        self._until = time.monotonic() + KEPT_SECONDS
        # No thread can start once Python is ending, and not every system has this advice.
        with contextlib.suppress(AttributeError, OSError, RuntimeError):
            memory.madvise(mmap.MADV_FREE)
            if not self._watcher.is_alive():
                self._watcher = threading.Thread(None, self._watch, "hpcarrays-spares", daemon=True)
                self._watcher.start()
            self._by_size.setdefault(size, []).append(memory)

    def drop(self) -> None:
        self._by_size = {}

    def _watch(self) -> None:
        while (left := self._until - time.monotonic()) > 0:
            time.sleep(left)
        self._watcher = threading.Thread()
        self.drop()
