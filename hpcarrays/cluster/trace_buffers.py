"""Collecting this process's part of a trace, with the memory bandwidth to judge its kernels by."""

from __future__ import annotations

import contextlib
import functools
import os
import uuid

from hpcarrays.backends.bandwidth import HOST_BYTES, device_bandwidth, host_bandwidth
from hpcarrays.errors import HpcArraysError
from hpcarrays.plan.cost import is_on_device
from hpcarrays.tracing.process_buffer import ProcessBuffer
from hpcarrays.tracing.recording import Recorder

_TOKEN = uuid.uuid4().hex


def this_process() -> str:
    """A name for this process that no other has, on any host."""
    return f"{_TOKEN}-{os.getpid()}"


def collect_buffer(
    recorder: Recorder, measure: bool, threads: int, memory: int | None
) -> ProcessBuffer:
    """Copy the recorder's events, and with `measure` add each back end's bandwidth."""
    buffer = ProcessBuffer.of(recorder)
    size = min(HOST_BYTES, (memory or 16 * HOST_BYTES) // 16)
    for backend in buffer.backends if measure else ():
        with contextlib.suppress(MemoryError, HpcArraysError):
            device = backend if is_on_device(backend) else None
            buffer.bandwidths[backend] = _bandwidth(device, threads, size)
    return buffer


@functools.cache
def _bandwidth(device: str | None, threads: int, size: int) -> float:
    return device_bandwidth(device) if device else host_bandwidth(threads, size)
