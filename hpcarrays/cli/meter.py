"""A progress bar for the kernels of this process, and their speed."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress

from hpcarrays.progress import Report, listen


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

    @contextlib.contextmanager
    def watching(self, title: str, total: int) -> Iterator[None]:
        """Show the bar. After Ctrl-C, kernels stop at the end of their sweep."""
        console, lock, over = Console(stderr=True), threading.Lock(), threading.Event()
        bar = Progress(console=console, transient=True)
        task = bar.add_task(escape(title), total=total)

        def advance(report: Report) -> None:
            if over.is_set():
                raise InterruptedError
            with lock:
                tenths = 10 * self.cell_steps // total
                self.cell_steps += report.cell_steps
                self.backend = report.backend
                self._spans.append((report.began, report.ended))
                bar.update(task, completed=self.cell_steps)
                # A log file gets a line now and then, in place of the bar.
                if not console.is_terminal and 10 * self.cell_steps // total > tenths:
                    console.print(f"{title}: {self.cell_steps / total:.0%}", markup=False)

        stop_listening = listen(advance)
        try:
            with bar if console.is_terminal else contextlib.nullcontext():
                yield
        except KeyboardInterrupt:
            over.set()
            raise
        finally:
            if not over.is_set():
                stop_listening()
