"""Hearing SIGTERM and SIGUSR1 while runs that can write a checkpoint are under way."""

from __future__ import annotations

import signal
import threading
from typing import Any

from hpcarrays.errors import OUT_OF_TIME, Interrupted

_listening: list[Trap] = []
_replaced: dict[int, Any] = {}
_setting: list[Trap] = []
_unheard: list[int] = []


class Trap:
    """Only the main thread can set handlers. A trap armed elsewhere hears what those hear.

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
        _listening.append(self)
        if threading.current_thread() is threading.main_thread():
            _setting.append(self)
            for number in {signal.SIGTERM, signal.SIGUSR1} - _replaced.keys():
                _replaced[number] = signal.signal(number, _hear)
            while _unheard:
                self.caught = _unheard.pop()

    def disarm(self) -> None:
        _listening.remove(self)
        if self in _setting:
            _setting.remove(self)
            while _replaced and not _setting:
                number, handler = _replaced.popitem()
                signal.signal(number, handler or signal.SIG_DFL)


def remember_time_warning() -> None:
    """Slurm sends SIGUSR1 once. If it comes between two runs, it is kept for the next."""
    ours = signal.getsignal(signal.SIGUSR1) in (signal.SIG_DFL, None, _remember)
    if ours and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGUSR1, _remember)


def interruption(number: int, state: str) -> Interrupted:
    """`state` names the checkpoint, and says what it holds."""
    name = signal.Signals(number).name
    error = Interrupted(f"{name} stopped the run. The checkpoint {state}: run again to go on.")
    if number == signal.SIGUSR1:
        error.exit_status = OUT_OF_TIME
    return error


def _remember(number: int, frame: object) -> None:
    _unheard.append(number)


def _hear(number: int, frame: object) -> None:
    for trap in tuple(_listening):
        trap.caught = number
