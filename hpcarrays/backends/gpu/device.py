"""What the shared host side asks of CUDA or OpenCL."""

from __future__ import annotations

import abc
import functools
import importlib
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from hpcarrays.errors import UnavailableError

_opening = threading.Lock()
_NEEDS = {
    "cuda": ("cupy", "CuPy. Install this package's 'cuda12' or 'cuda13' extra"),
    "opencl": ("pyopencl", "pyopencl. Install this package's 'opencl' extra"),
}


class Device(abc.ABC):
    """Work is queued in order on the calling thread's current lane.

    Attributes
    ----------
    backend
        The text that `open_device` takes to give this device, in any process.
    memory, largest_array, shared_bytes
        In bytes: in all, in one allocation, and for one group of threads.
    units, group_threads
        How many multiprocessors there are, and the most threads in a group.
    """

    backend: str
    dialect: str
    name: str
    memory: int
    largest_array: int
    shared_bytes: int
    units: int
    group_threads: int
    has_float64: bool

    @abc.abstractmethod
    def lane(self, urgent: bool) -> AbstractContextManager[None]:
        """Queue on the stream for borders and copies, or on the other. Leaving waits for it."""

    @abc.abstractmethod
    def finish(self) -> None:
        """Wait for what is queued."""

    @abc.abstractmethod
    def allocate(self, size: int) -> Any: ...

    @abc.abstractmethod
    def pinned(self, size: int) -> Any:
        """An array of bytes in host memory that the device reaches directly."""

    @abc.abstractmethod
    def write(self, memory: Any, offset: int, pinned: Any) -> None: ...

    @abc.abstractmethod
    def read(self, memory: Any, offset: int, pinned: Any) -> None: ...

    @abc.abstractmethod
    def compile(self, source: str, name: str) -> Any: ...

    @abc.abstractmethod
    def launch(self, kernel: Any, groups: int, threads: int, args: Sequence[Any]) -> None:
        """`args` are memory and NumPy scalars."""

    def repeat(self, launches: Callable[[], None], times: int) -> None:
        """Queue the same launches again and again. They allocate nothing, and wait for nothing."""
        for _ in range(times):
            launches()

    def record(self, launches: Callable[[], None]) -> Callable[[], None]:
        """A call that queues the same launches, as in `repeat`, at less cost if it can."""
        return launches

    def to_chunk(self, array: Any) -> Any:
        """A `DeviceArray` as Dask holds it."""
        return array

    def from_chunk(self, chunk: Any) -> Any:
        return chunk


def open_device(backend: str) -> Device:
    """The device for "cuda", "opencl" or "opencl:CHOICE"."""
    with _opening:
        return _open(backend)


@functools.cache
def _open(backend: str) -> Device:
    dialect, _, choice = backend.partition(":")
    module, what = _NEEDS[dialect]
    try:
        importlib.import_module(module)
    except ImportError as error:
        raise UnavailableError(f"The {dialect} back end needs {what} ({error}).") from None
    if dialect == "cuda":
        from hpcarrays.backends.gpu.cuda import CudaDevice

        return CudaDevice()
    from hpcarrays.backends.gpu.opencl import open_opencl

    return open_opencl(choice)
