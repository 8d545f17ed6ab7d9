"""`Device`: the interface to a GPU, which CUDA and OpenCL each implement."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from hpcarrays.arrays import Array, ByteArray
from hpcarrays.backends.gpu.stopwatch import Stopwatch
from hpcarrays.backends.space import Memory
from hpcarrays.tracing.recording import span

KernelArgument = object
"""Device memory, or a NumPy scalar."""


class CompiledKernel(NamedTuple):
    """A kernel that is ready to launch. `handle` is CuPy's or pyopencl's own object."""

    name: str
    handle: object


class Launch(NamedTuple):
    """One launch of a kernel: the arguments of `Device.launch`."""

    kernel: CompiledKernel
    groups: int
    threads: int
    args: list[KernelArgument]


class Device(abc.ABC):
    """One GPU: its limits, its memory, and the kernels and copies that are queued on it.

    Work is queued in order on the calling thread's current stream.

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

    def allocate(self, size: int) -> Memory:
        with span("allocate", self.backend, size):
            return self._allocate(size)

    def write(self, memory: Memory, offset: int, pinned: ByteArray) -> None:
        """Queue a copy from `pinned` to the device's memory, at `offset` bytes."""
        self._watch.queue("upload", "upload", pinned.nbytes, self._write, memory, offset, pinned)

    def read(self, memory: Memory, offset: int, pinned: ByteArray) -> None:
        """Queue a copy from the device's memory, at `offset` bytes, to `pinned`."""
        self._watch.queue("download", "download", pinned.nbytes, self._read, memory, offset, pinned)

    def compile(self, source: str, name: str) -> CompiledKernel:
        with span("compile", name):
            return CompiledKernel(name, self._compile(source, name))

    def launch(
        self, kernel: CompiledKernel, groups: int, threads: int, args: Sequence[KernelArgument]
    ) -> None:
        """Queue a kernel on `groups` groups of `threads` threads each."""
        name, handle = kernel
        self._watch.queue("launch", name, 0, self._launch, handle, groups, threads, args)

    def repeat(self, launches: Callable[[], None], times: int) -> None:
        """Queue the same launches again and again. They allocate nothing, and wait for nothing."""
        for _ in range(times):
            launches()

    def record(self, launches: Callable[[], None]) -> Callable[[], None]:
        """A call that queues the same launches, as in `repeat`, at less cost if it can."""
        return launches

    def to_chunk(self, array: Array) -> Array:
        """A `DeviceArray` as Dask holds it."""
        return array

    def from_chunk(self, chunk: Array) -> Array:
        """A chunk that is on this device, as a `DeviceArray`."""
        return chunk

    @abc.abstractmethod
    def pinned(self, size: int) -> ByteArray:
        """An array of bytes in host memory that the device reaches directly."""

    @abc.abstractmethod
    def switch_to(self, urgent: bool, timed: bool) -> AbstractContextManager[None]:
        """Make a stream current, as for `stream`. On a `timed` one, `stamp` may be called."""

    @abc.abstractmethod
    def wait(self) -> None:
        """Wait for the current stream, as `finish` does, but with no event in the trace."""

    @abc.abstractmethod
    def stamp(self, call: Callable[[], object]) -> object:
        """Make a call that queues work, and return a stamp for `times`. It does not wait."""

    @abc.abstractmethod
    def times(self, stamps: Sequence[object]) -> list[tuple[int, int]]:
        """When each stamp's work began and ended, on the trace's clock. It must have finished."""

    @abc.abstractmethod
    def _allocate(self, size: int) -> Memory: ...

    @abc.abstractmethod
    def _write(self, memory: Memory, offset: int, pinned: ByteArray) -> object: ...

    @abc.abstractmethod
    def _read(self, memory: Memory, offset: int, pinned: ByteArray) -> object: ...

    @abc.abstractmethod
    def _compile(self, source: str, name: str) -> object: ...

    @abc.abstractmethod
    def _launch(
        self, kernel: object, groups: int, threads: int, args: Sequence[KernelArgument]
    ) -> object: ...
