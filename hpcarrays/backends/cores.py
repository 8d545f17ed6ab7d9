"""Sharing this process's cores among the kernels that are running."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait


class _Cores:
    """The process's pool of threads, and a count of the callers that are using it."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        # Threads start on demand and are reused, so the limit is never reached.
        self._pool = ThreadPoolExecutor(4096, thread_name_prefix="hpcarrays")
        self._callers: set[int] = set()

    @contextlib.contextmanager
    def claim(self) -> Iterator[None]:
        """Count this thread among those that `share` divides the cores between."""
        self._callers.add(threading.get_ident())
        try:
            yield
        finally:
            self._callers.discard(threading.get_ident())

    def share(self, threads: int) -> int:
        """One caller's part of `threads`: all for a lone block, one when blocks are many."""
        return -(-threads // max(1, len(self._callers)))

    def run(self, jobs: Sequence[Callable[[], object]], threads: int) -> None:
        """Run the jobs on this thread and `threads - 1` more. Each takes the next when idle."""
        if len(jobs) == 1:
            jobs[0]()
            return
        pending = iter(jobs)

        def work() -> None:
            for job in pending:
                job()

        helpers = [self._pool.submit(work) for _ in range(min(threads, len(jobs)) - 1)]
        try:
            work()
        finally:
            # The jobs hold raw addresses: none may outlive the caller's arrays.
            wait(helpers)
        for helper in helpers:
            helper.result()


CORES = _Cores()
os.register_at_fork(after_in_child=CORES.reset)
