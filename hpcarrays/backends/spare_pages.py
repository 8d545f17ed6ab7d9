"""Keeping a finished run's pages for a few seconds, since new ones are slow to fault in.

The system takes them back whenever it is short of memory.
"""

from __future__ import annotations

import contextlib
import mmap
import threading
import time

KEPT_SECONDS = 10.0


class Spares:
    """It takes no lock, because `keep` is a finalizer, and so can interrupt any other call."""

    def __init__(self) -> None:
        self._by_size: dict[int, list[mmap.mmap]] = {}
        self._until, self._watcher = 0.0, threading.Thread()

    def take(self, size: int) -> mmap.mmap | None:
        """What it holds is undefined until it is written."""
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
