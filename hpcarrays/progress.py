"""Progress reports from kernels to listeners in the same process, and the progress bar."""

from __future__ import annotations

import contextlib
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

_SPANS_KEPT = 2**14  # more kernels than end while another one runs


class WorkDone(NamedTuple):
    """A report of one kernel call. `began` and `ended` are from `time.perf_counter`."""

    backend: str
    cell_steps: int
    began: float
    ended: float


class Tally:
    """The running total of `WorkDone` reports. `seconds` counts overlapping kernels once.

    >>> tally = Tally()
    >>> for began, ended in [(1, 2), (5, 6), (0, 10), (12, 13)]:
    ...     tally.add(WorkDone("cpu", 100, began, ended))
    >>> tally.cell_steps, tally.seconds
    (400, 11.0)
    """

    def __init__(self) -> None:
        self.cell_steps, self.seconds, self.backend = 0, 0.0, "no"
        self._spans: deque[tuple[float, float]] = deque(maxlen=_SPANS_KEPT)

    def add(self, report: WorkDone) -> None:
        began, ended, counted = report.began, report.ended, 0.0
        while self._spans and self._spans[-1][1] >= began:
            first, last = self._spans.pop()
            began, ended, counted = min(began, first), max(ended, last), counted + last - first
        self._spans.append((began, ended))
        self.seconds += ended - began - counted
        self.cell_steps += report.cell_steps
        self.backend = report.backend


Listener = Callable[[WorkDone], None]
"""A function that is given each report. It can stop the work by raising."""

_listeners: list[Listener] = []


def listen(listener: Listener) -> Callable[[], None]:
    """Report to `listener`, until the function that is returned is called."""
    _listeners.append(listener)
    return lambda: _listeners.remove(listener)


@contextlib.contextmanager
def working(backend: str, cell_steps: int) -> Iterator[None]:
    """Report the work that is done inside, once it is done."""
    began = time.perf_counter()
    yield
    for listener in tuple(_listeners):
        listener(WorkDone(backend, cell_steps, began, time.perf_counter()))


def _is_watched() -> bool:
    return bool(sys.stderr and sys.stderr.isatty()) or "ipykernel" in sys.modules


@contextlib.contextmanager
def bar(
    title: str, total: int, done: int = 0, shown: bool | None = True
) -> Iterator[Callable[[int], None]]:
    """Show a progress bar, and yield a function that takes how much is done.

    A log file gets a line for each tenth.

    If `shown` is None, there is a bar only in a terminal or a notebook.
    """
    if not (_is_watched() if shown is None else shown):
        yield lambda now: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    console, total = Console(stderr=True), max(total, 1)
    live = console.is_terminal or console.is_jupyter
    progress = Progress(console=console, transient=True)
    task = progress.add_task(escape(title), total=total, completed=done)

    def show(now: int) -> None:
        nonlocal done
        progress.update(task, completed=now)
        if not live and 10 * now // total > 10 * done // total:
            console.print(f"{title}: {now / total:.0%}", markup=False)
        done = now

    with progress if live else contextlib.nullcontext():
        yield show
