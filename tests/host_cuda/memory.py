"""Device and pinned memory: who has which bytes, what work is queued on them, and copies.

New and freed bytes are 0xFF, which is NaN in floats and -1 in integers.

A pool hands a freed buffer on without telling the driver, so `cupy_hooks` reports each loan. Device
memory may be lent and returned in the order of its pool's stream. The host can write to pinned
memory at any time, so no work on that may be left.
"""

import bisect
import ctypes
import functools
import mmap

from host_cuda import devices, streams
from host_cuda.faults import report, require
from host_cuda.streams import Work, locked

_POISON = 0xFF


class Buffer:
    """Bytes on the GPU with the ordinal `device`, or in pinned memory if that is None."""

    def __init__(self, start, size, device):
        self.start, self.size, self.device = start, size, device
        self.freed = self.pooled = False
        self.ready = None  # the mark after which its last owner has done with it
        self._uses = {}

    def use_on(self, stream):
        """Note the work that `stream` is about to queue."""
        require(not self.freed, "A graph is launched after one of its buffers was freed.")
        require(
            not self.ready or stream.follows(self.ready),
            "A buffer is used on another stream than its pool's, without a wait for that one.",
        )
        self._uses[stream] = stream.end.count + 1

    def queued(self):
        """The marks after the work on it that has not run."""
        marks = [streams.Mark(*use) for use in self._uses.items()]
        return [mark for mark in marks if not mark.reached]


class _Table:
    """Buffers that do not overlap, by address."""

    def __init__(self):
        self._starts, self.buffers = [], {}

    def add(self, buffer):
        bisect.insort(self._starts, buffer.start)
        self.buffers[buffer.start] = buffer

    def remove(self, start):
        require(start in self.buffers, "Memory is freed that is not allocated.")
        del self._starts[bisect.bisect_left(self._starts, start)]
        self.buffers[start].freed = True
        return self.buffers.pop(start)

    def find(self, address):
        position = bisect.bisect_right(self._starts, address)
        buffer = position and self.buffers[self._starts[position - 1]]
        return buffer if buffer and address < buffer.start + buffer.size else None


_allocations, _loans, _mappings = _Table(), _Table(), {}


def used(device):
    with locked():
        return sum(b.size for b in _allocations.buffers.values() if b.device == device)


def allocate(size, device):
    """The address, or None if the GPU is full."""
    if device is not None and used(device) + size > devices.MEMORY:
        return None
    mapping = mmap.mmap(-1, max(size, 1), mmap.MAP_PRIVATE)
    buffer = Buffer(ctypes.addressof(ctypes.c_char.from_buffer(mapping)), size, device)
    ctypes.memset(buffer.start, _POISON, size)
    with locked():
        _mappings[buffer.start] = mapping
        _allocations.add(buffer)
    return buffer.start


def free(address):
    """As in CUDA, it first waits for the GPU."""
    with locked():
        buffer = _allocations.remove(address)
    for device in range(len(devices.visible())) if buffer.device is None else [buffer.device]:
        streams.synchronize_device(device, strict=False)
    _mappings.pop(address).close()


def lend(start, size, stream):
    """A pool gives out a buffer: from the arena of `stream`, or pinned if that is None."""
    with locked():
        allocation = _allocations.find(start)
        allocation.pooled = True
        buffer = Buffer(start, size, allocation.device)
        _loans.add(buffer)
        # Its bytes are poison already, or will be when `stream` gets here.
        buffer.ready = stream and stream.end


def take_back(start, rounded, stream):
    """A buffer returns to its pool, which had rounded its size up to `rounded`."""
    with locked():
        buffer = _loans.remove(start)
        if any(not stream or not stream.follows(mark) for mark in buffer.queued()):
            kind = "A device buffer" if stream else "A pinned buffer"
            report(f"{kind} of {buffer.size} bytes is freed while work on it is queued.")

        def wipe():
            slack = ctypes.string_at(start + buffer.size, min(rounded - buffer.size, 512))
            if slack.count(_POISON) != len(slack):
                report(f"Something wrote past the end of a buffer of {buffer.size} bytes.")
            ctypes.memset(start, _POISON, buffer.size + len(slack))

        if stream and not stream.end.reached:
            stream.append(wipe)
        else:
            wipe()


def allocation_at(address):
    with locked():
        return _allocations.find(address)


def buffer_at(address, size=1):
    """The live buffer that has those bytes, or None for the host's ordinary memory."""
    with locked():
        allocation = _allocations.find(address)
        buffer = _loans.find(address) if allocation and allocation.pooled else allocation
    if allocation:
        require(buffer, "Memory is used after it went back to its pool.")
        require(address + size <= buffer.start + buffer.size, "A copy overruns its buffer.")
    return buffer


def copy(target, source, size, stream):
    """Ordinary memory is read before this returns, and is written before it returns."""
    if not size:
        return
    to, from_ = buffer_at(target, size), buffer_at(source, size)
    require(stream.capture is None or (to and from_), "Pageable memory is copied during a capture.")
    source = source if from_ else ctypes.string_at(source, size)
    run = functools.partial(ctypes.memmove, target, source, size)
    stream.submit(Work(run, tuple(filter(None, (to, from_)))))
    if not to:
        stream.synchronize()


def fill(target, byte, size, stream):
    if size:
        require(buffer := buffer_at(target, size), "memset is given the host's ordinary memory.")
        stream.submit(Work(functools.partial(ctypes.memset, target, byte, size), (buffer,)))
