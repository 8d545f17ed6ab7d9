"""Hearing SIGTERM and SIGUSR1 while runs that can write a checkpoint are under way."""

from __future__ import annotations

import signal
import threading
from typing import Any

_listening: list[Trap] = []
_replaced: dict[int, Any] = {}
_setting: list[Trap] = []


class Trap:
    """Only the main thread can set handlers. A trap armed elsewhere hears what those hear.

    Attributes
    ----------
    caught
        The number of the last signal, or 0.
    """

    caught = 0

    def arm(self) -> None:
        _listening.append(self)
        if threading.current_thread() is threading.main_thread():
            _setting.append(self)
            for number in {signal.SIGTERM, signal.SIGUSR1} - _replaced.keys():
                _replaced[number] = signal.signal(number, _hear)

    def disarm(self) -> None:
        _listening.remove(self)
        if self in _setting:
            _setting.remove(self)
            while _replaced and not _setting:
                number, handler = _replaced.popitem()
                signal.signal(number, handler or signal.SIG_DFL)


def _hear(number: int, frame: object) -> None:
    for trap in tuple(_listening):
        trap.caught = number
