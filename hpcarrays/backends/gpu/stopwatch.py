"""Timing what a device does, for a trace.

Each launch and copy gets the device's own events. They are read when the stream ends, where the
host waits anyway.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from hpcarrays.tracing import recording
from hpcarrays.tracing.kinds import KERNELS
from hpcarrays.tracing.recording import Event


class TimedDevice(Protocol):
    """What a stopwatch asks of its `Device`."""

    backend: str

    def switch_to(self, urgent: bool, timed: bool) -> AbstractContextManager[None]: ...

    def finish(self) -> None: ...

    def stamp(self, call: Callable[[], object]) -> object: ...

    def times(self, stamps: Sequence[object]) -> list[tuple[int, int]]: ...


class Stopwatch(threading.local):
    """Times each launch and copy on one thread's stream, while a trace is being recorded.

    `_queued` holds the stream's events with their stamps, or None if the stream is not timed.
    """

    def __init__(self, device: TimedDevice) -> None:
        self._device = device
        self._queued: list[tuple[Event, object]] | None = None

    def stream(self, urgent: bool) -> AbstractContextManager[None]:
        if recording.active or self._queued is not None:
            return self._timed_stream(urgent)
        return self._device.switch_to(urgent, False)

    def queue(
        self, kind: str, name: str, size: int, call: Callable[..., object], *args: object
    ) -> None:
        """Make a call that queues work on the device, and time that work if the stream is timed."""
        if not (recorder := recording.active) or self._queued is None:
            call(*args)
            return
        event = Event("device" if kind == "launch" else kind, name, 0, size, "")
        if kind == "launch" and (inside := recorder.thread.inside) and inside.kind in KERNELS:
            event.name, event.detail = inside.name, inside.detail
        with recording.span(kind, name, size):
            if recorder.dropped:
                call(*args)
            else:
                self._queued.append((event, self._device.stamp(functools.partial(call, *args))))

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        queued, self._queued = self._queued, None
        try:
            yield
        finally:
            self._queued = queued

    @contextlib.contextmanager
    def _timed_stream(self, urgent: bool) -> Iterator[None]:
        device, queued = self._device, list[tuple[Event, object]]()
        with self.paused(), device.switch_to(urgent, True):
            self._queued = queued
            yield
            if not (queued and (recorder := recording.active)):
                return
            device.finish()
            row = f"{device.backend} {'urgent' if urgent else 'main'} stream"
            place, reached = recorder.thread.place._replace(row=row), 0
            times = device.times([stamp for _, stamp in queued])
            for (event, _), (begin, end) in zip(queued, times, strict=True):
                begin = max(begin, reached)
                recorder.add(event, place, begin, reached := max(end, begin + 1))
