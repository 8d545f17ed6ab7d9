"""What the shared host side asks of CUDA or OpenCL."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from hpcarrays.backends.gpu.stopwatch import Stopwatch
from hpcarrays.tracing.recording import span

Kernel = tuple[str, object]
"""A compiled kernel: its name, and CuPy's or OpenCL's own object."""

Argument = object
"""Device memory, or a NumPy scalar."""


class Launch(NamedTuple):
    """A kernel, and what `Device.launch` takes with it."""

    kernel: Kernel
    groups: int
    threads: int
    args: list[Argument]


class Device(abc.ABC):
    """Work is queued in order on the calling thread's current stream.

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

    def __init__(self) -> None:
        self._watch = Stopwatch(self)

    def stream(self, urgent: bool) -> AbstractContextManager[None]:
        """Queue on the stream for borders and copies, or on the other. Leaving waits for it."""
        return self._watch.stream(urgent)

    def finish(self) -> None:
        """Wait for what is queued."""
        with span("sync", self.backend):
            self.wait()

    def allocate(self, size: int) -> Any:
        with span("allocate", self.backend, size):
            return self._allocate(size)

    def write(self, memory: Any, offset: int, pinned: Any) -> None:
        self._watch.queue("upload", "upload", pinned.nbytes, self._write, memory, offset, pinned)

    def read(self, memory: Any, offset: int, pinned: Any) -> None:
        self._watch.queue("download", "download", pinned.nbytes, self._read, memory, offset, pinned)

    def compile(self, source: str, name: str) -> Kernel:
        with span("compile", name):
            return name, self._compile(source, name)

    def launch(self, kernel: Any, groups: int, threads: int, args: Sequence[Any]) -> None:
        """`args` are memory and NumPy scalars."""
        self._watch.queue("launch", kernel[0], 0, self._launch, kernel[1], groups, threads, args)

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

    @abc.abstractmethod
    def pinned(self, size: int) -> Any:
        """An array of bytes in host memory that the device reaches directly."""

    @abc.abstractmethod
    def switch_to(self, urgent: bool, timed: bool) -> AbstractContextManager[None]: ...

    @abc.abstractmethod
    def wait(self) -> None: ...

    @abc.abstractmethod
    def stamp(self, call: Callable[[], Any]) -> Any:
        """Queue something on a timed stream, and return what `times` needs. It does not wait."""

    @abc.abstractmethod
    def times(self, stamps: Sequence[Any]) -> list[tuple[int, int]]:
        """When each began and ended, on the trace's clock. The stream has finished them."""

    @abc.abstractmethod
    def _allocate(self, size: int) -> Any: ...

    @abc.abstractmethod
    def _write(self, memory: Any, offset: int, pinned: Any) -> Any: ...

    @abc.abstractmethod
    def _read(self, memory: Any, offset: int, pinned: Any) -> Any: ...

    @abc.abstractmethod
    def _compile(self, source: str, name: str) -> Any: ...

    @abc.abstractmethod
    def _launch(self, kernel: Any, groups: int, threads: int, args: Sequence[Any]) -> Any: ...
