"""A progress bar for the kernels of this process, and their speed."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator

from hpcarrays.progress import Report, bar, listen


class Meter:
    """Counts cells times steps, and the seconds in which some kernel was running."""

    def __init__(self) -> None:
        self.cell_steps = 0
        self.backend = "no"
        self._spans: list[tuple[float, float]] = []

    @property
    def seconds(self) -> float:
        total = reached = 0.0
        for began, ended in sorted(self._spans):
            total += max(ended - max(began, reached), 0)
            reached = max(reached, ended)
        return total

    def add(self, report: Report) -> None:
        self.cell_steps += report.cell_steps
        self.backend = report.backend
        self._spans.append((report.began, report.ended))

    @contextlib.contextmanager
    def watching(self, title: str, total: int) -> Iterator[None]:
        """Show the bar. After Ctrl-C, kernels stop at the end of their sweep."""
        lock, over = threading.Lock(), threading.Event()

        def advance(report: Report) -> None:
            if over.is_set():
                raise InterruptedError
            with lock:
                self.add(report)
                show(self.cell_steps)

        stop_listening = listen(advance)
        try:
            with bar(title, total) as show:
                yield
        except KeyboardInterrupt:
            over.set()
            raise
        finally:
            if not over.is_set():
                stop_listening()
