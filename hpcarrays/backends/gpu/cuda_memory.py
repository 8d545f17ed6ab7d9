"""Keeping CUDA buffers alive until the work that is queued on them has finished.

A pool hands a buffer on as soon as Python drops it, and a queued copy or launch holds no reference.
So buffers are held here until their work has been waited for. That also makes it safe to take all
device memory from one arena of the pool, the null stream's. With an arena for each stream, each
run's new threads would leave memory behind that nothing uses again.
"""

from __future__ import annotations

import cupy

_MOST_HELD = 2**28
"""Bytes that a stream allocates before it waits, and so lets go of those that it has dropped."""


class InUse:
    """The buffers of each stream's queued work. Several threads may share the null stream."""

    def __init__(self) -> None:
        self._held: dict[int, list[object]] = {}

    def hold(self, buffers: object) -> None:
        """Keep `buffers` alive until the current stream has been waited for.

        Call it after queueing the work, so that whoever finds `buffers` here waits for that.
        """
        self._held.setdefault(cupy.cuda.get_current_stream().ptr, []).append(buffers)

    def take(self) -> list[object]:
        """All that the current stream holds, which is now the caller's to hold."""
        return self._held.pop(cupy.cuda.get_current_stream().ptr, [])

    def wait(self) -> None:
        """Wait for the current stream, and let go of its buffers."""
        held = self.take()
        cupy.cuda.get_current_stream().synchronize()
        held.clear()


class StreamAllocator:
    """CuPy's allocator inside one `with device.stream(...)`.

    `InUse` does not hear of CuPy's own kernels. So what they can reach is kept until that ends.
    """

    def __init__(self, in_use: InUse) -> None:
        self._from_pool, self._in_use = cupy.cuda.get_allocator(), in_use
        self._allocated = 0
        self._kept: list[cupy.cuda.MemoryPointer] = []

    @classmethod
    def current(cls) -> StreamAllocator | None:
        """The allocator of this thread's stream, or None outside `device.stream`."""
        allocator = cupy.cuda.get_allocator()
        return allocator if isinstance(allocator, cls) else None

    def __call__(self, size: int) -> cupy.cuda.MemoryPointer:
        self.keep(memory := self.allocate(size))
        return memory

    def keep(self, memory: cupy.cuda.MemoryPointer) -> None:
        self._kept.append(memory)

    def allocate(self, size: int) -> cupy.cuda.MemoryPointer:
        if self._allocated > _MOST_HELD:
            self._in_use.wait()
            self._allocated = 0
        self._allocated += size
        with cupy.cuda.Stream.null:
            memory = self._from_pool(size)
        # The pool counts on that stream's order: the last owner's work may still be queued there.
        cupy.cuda.get_current_stream().wait_event(cupy.cuda.Stream.null.record())
        return memory
