"""This process's part of a trace, with the bandwidth that its kernels are held against."""

from __future__ import annotations

import contextlib
import functools
import os
import uuid
from typing import TYPE_CHECKING

from hpcarrays.backends.bandwidth import HOST_BYTES, device_bandwidth, host_bandwidth
from hpcarrays.errors import HpcArraysError
from hpcarrays.plan.cost import is_on_device
from hpcarrays.tracing.recording import Recorder

if TYPE_CHECKING:
    from hpcarrays.tracing.merging import Buffer

_TOKEN = uuid.uuid4().hex


def this_process() -> str:
    return f"{_TOKEN}-{os.getpid()}"


def hand_in(recorder: Recorder, measure: bool, threads: int, memory: int | None) -> Buffer:
    from hpcarrays.tracing.merging import Buffer

    buffer = Buffer.of(recorder)
    size = min(HOST_BYTES, (memory or 16 * HOST_BYTES) // 16)
    for backend in buffer.backends if measure else ():
        with contextlib.suppress(MemoryError, HpcArraysError):
            device = backend if is_on_device(backend) else None
            buffer.bandwidths[backend] = _bandwidth(device, threads, size)
    return buffer


@functools.cache
def _bandwidth(device: str | None, threads: int, size: int) -> float:
    return device_bandwidth(device) if device else host_bandwidth(threads, size)
