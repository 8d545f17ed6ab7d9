"""Reports of work done, from kernels to whoever watches in the same process."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple


class Report(NamedTuple):
    backend: str
    cell_steps: int
    began: float
    ended: float


Listener = Callable[[Report], None]
"""It can stop the work by raising."""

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
        listener(Report(backend, cell_steps, began, time.perf_counter()))
