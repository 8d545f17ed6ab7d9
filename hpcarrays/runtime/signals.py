"""Catching SIGTERM and SIGUSR1 while runs that can write a checkpoint are under way."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable
from types import FrameType

from hpcarrays.errors import OUT_OF_TIME, Interrupted

_armed: list[Trap] = []
_replaced: dict[int, Callable[[int, FrameType | None], object] | int | None] = {}
_armed_on_main: list[Trap] = []
_pending: list[int] = []


class Trap:
    """Notes SIGTERM and SIGUSR1 while it is armed, so that a run can stop at a checkpoint.

    Only the main thread can set handlers. A trap that is armed on another thread gets a signal only
    while one is armed on the main thread too.

    Attributes
    ----------
    caught
        The number of the last signal, or 0.
    """

    caught = 0

    def __enter__(self) -> None:
        self.arm()

    def __exit__(self, *_: object) -> None:
        self.disarm()

    def arm(self) -> None:
        _armed.append(self)
        if threading.current_thread() is threading.main_thread():
            _armed_on_main.append(self)
            for number in {signal.SIGTERM, signal.SIGUSR1} - _replaced.keys():
                _replaced[number] = signal.signal(number, _handle)
            while _pending:
                self.caught = _pending.pop()

    def disarm(self) -> None:
        _armed.remove(self)
        if self in _armed_on_main:
            _armed_on_main.remove(self)
            while _replaced and not _armed_on_main:
                number, handler = _replaced.popitem()
                signal.signal(number, handler or signal.SIG_DFL)


def remember_time_warning() -> None:
    """Keep a SIGUSR1 that comes between two runs for the next, since Slurm sends only one."""
    ours = signal.getsignal(signal.SIGUSR1) in (signal.SIG_DFL, None, _remember)
    if ours and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGUSR1, _remember)


def interruption(number: int, state: str) -> Interrupted:
    """The error for a run that a signal has stopped.

    `state` names the checkpoint, and says what it holds.
    """
    name = signal.Signals(number).name
    error = Interrupted(f"{name} stopped the run. The checkpoint {state}: run again to go on.")
    if number == signal.SIGUSR1:
        error.exit_status = OUT_OF_TIME
    return error


def _remember(number: int, frame: object) -> None:
    _pending.append(number)


def _handle(number: int, frame: object) -> None:
    for trap in tuple(_armed):
        trap.caught = number
