"""The CUDA device, through CuPy."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias, cast

import cupy
import numpy as np

from hpcarrays.arrays import Array, ByteArray
from hpcarrays.backends.gpu.arrays import DeviceArray
from hpcarrays.backends.gpu.copy_kernel import CUDA_OPTIONS
from hpcarrays.backends.gpu.cuda_memory import InUse, StreamAllocator
from hpcarrays.backends.gpu.device import Device, KernelArgument
from hpcarrays.errors import BadValueError, TooLargeError, UnavailableError
from hpcarrays.tracing import recording

_URGENT = -1  # Lower is sooner, and every device has this one.
_PER_GRAPH = 8

_Stamp: TypeAlias = "tuple[cupy.cuda.Event, cupy.cuda.Event]"
"""The events before and after some work."""


class CudaDevice(Device):
    """CuPy's current device. dask-cuda gives each worker its own."""

    backend = dialect = "cuda"

    def __init__(self) -> None:
        super().__init__()
        try:
            self._device = cupy.cuda.Device()
            facts = cupy.cuda.runtime.getDeviceProperties(self._device.id)
        except RuntimeError as error:
            raise UnavailableError(
                f"The cuda back end found no GPU ({error}). Check nvidia-smi and "
                "CUDA_VISIBLE_DEVICES, or use backend='cpu'."
            ) from None
        self.name = facts["name"].decode()
        self.memory = self.largest_array = facts["totalGlobalMem"]
        self.shared_bytes = facts["sharedMemPerBlock"]
        self.units = facts["multiProcessorCount"]
        self.group_threads = facts["maxThreadsPerBlock"]
        self.has_float64 = True
        self._local, self._in_use = threading.local(), InUse()

    @contextlib.contextmanager
    def switch_to(self, urgent: bool, timed: bool) -> Iterator[None]:
        with self._device:
            if not hasattr(self._local, "streams"):
                # Non-blocking, so that Dask's own copies on the null stream go on meanwhile.
                self._local.streams = [
                    cupy.cuda.Stream(non_blocking=True, priority=p) for p in (0, _URGENT)
                ]
            stream = self._local.streams[urgent]
            # The inputs may still be in the making, on the stream that other tasks use.
            stream.wait_event(cupy.cuda.get_current_stream().record())
            allocator = StreamAllocator.current() or StreamAllocator(self._in_use)  # Streams nest.
            with stream, cupy.cuda.using_allocator(allocator):
                try:
                    yield
                except cupy.cuda.memory.OutOfMemoryError as error:
                    raise TooLargeError(
                        f"{self.name} is out of memory: {error} Use a smaller grid, or more GPUs."
                    ) from None
                finally:
                    self._in_use.wait()

    def wait(self) -> None:
        self._in_use.wait()

    def _allocate(self, size: int) -> cupy.cuda.MemoryPointer:
        stream = StreamAllocator.current()
        return stream.allocate(size) if stream else cupy.cuda.alloc(size)

    def pinned(self, size: int) -> ByteArray:
        return np.frombuffer(cupy.cuda.alloc_pinned_memory(size), np.uint8, size)

    def _write(self, memory: cupy.cuda.MemoryPointer, offset: int, pinned: ByteArray) -> None:
        (memory + offset).copy_from_host_async(pinned.ctypes.data, pinned.nbytes)
        self._in_use.hold((memory, pinned))

    def _read(self, memory: cupy.cuda.MemoryPointer, offset: int, pinned: ByteArray) -> None:
        (memory + offset).copy_to_host_async(pinned.ctypes.data, pinned.nbytes)
        self._in_use.hold((memory, pinned))

    def _compile(self, source: str, name: str) -> cupy.RawKernel:
        kernel = cupy.RawKernel(source, name, options=CUDA_OPTIONS)
        with self._device:
            kernel.compile()
        return kernel

    def _launch(
        self, kernel: cupy.RawKernel, groups: int, threads: int, args: Sequence[KernelArgument]
    ) -> None:
        kernel((groups,), (threads,), tuple(args))
        self._in_use.hold(args)

    def repeat(self, launches: Callable[[], None], times: int) -> None:
        graphs, rest = divmod(times, _PER_GRAPH) if times >= 2 * _PER_GRAPH else (0, times)
        if graphs:
            several = functools.partial(super().repeat, launches, _PER_GRAPH)
            super().repeat(self.record(several), graphs)
        super().repeat(launches, rest)

    def record(self, launches: Callable[[], None]) -> Callable[[], None]:
        stream, queued = cupy.cuda.get_current_stream(), self._in_use.take()
        stream.begin_capture()
        try:
            with self._watch.paused():  # A graph is timed as one launch.
                launches()
        finally:
            graph, captured = stream.end_capture(), self._in_use.take()
            self._in_use.hold(queued)

        def replay() -> None:
            self._watch.queue("launch", "graph", 0, graph.launch, cupy.cuda.get_current_stream())
            self._in_use.hold(captured)

        return replay

    def stamp(self, call: Callable[[], object]) -> _Stamp:
        before, after = cupy.cuda.Event(), cupy.cuda.Event()
        before.record()
        call()
        after.record()
        return before, after

    def times(self, stamps: Sequence[object]) -> list[tuple[int, int]]:
        """When each stamp's work began and ended, on the trace's clock.

        On an idle stream an event happens at once, which ties the device's clock to the host's.
        """
        anchor = cupy.cuda.Event()
        anchor.record()
        anchor.synchronize()
        now = recording.clock()

        def time(event: cupy.cuda.Event) -> int:
            return now - int(1e6 * cupy.cuda.get_elapsed_time(event, anchor))

        return [(time(before), time(after)) for before, after in cast("list[_Stamp]", stamps)]

    def to_chunk(self, array: Array) -> cupy.ndarray:
        assert isinstance(array, DeviceArray)
        memory: cupy.cuda.MemoryPointer = array.memory
        if stream := StreamAllocator.current():
            stream.keep(memory)
        return cupy.ndarray(array.shape, array.dtype, memory + array.offset, array.strides)

    def from_chunk(self, chunk: cupy.ndarray) -> DeviceArray:
        if chunk.size and chunk.device.id != self._device.id:
            raise BadValueError(
                f"A chunk is on GPU {chunk.device.id}, and this process computes on GPU "
                f"{self._device.id}. Give each GPU a process, as dask-cuda does."
            )
        return DeviceArray(self, chunk.data, 0, chunk.shape, chunk.strides, chunk.dtype)
