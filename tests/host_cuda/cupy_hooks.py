"""What changes in CuPy once it is imported: its compiler, and a watch on its two pools."""

import sys

import cupy
from cupy.cuda import compiler

from host_cuda import kernels, memory, streams


def install():
    compiler._compile_module_with_cache = _compile
    cupy.cuda.set_allocator(_device_loan)
    cupy.cuda.set_pinned_memory_allocator(_pinned_loan)


def _compile(source, options=(), *_, **__):
    def check():
        """g++ takes much that NVRTC does not."""
        compiler.compile_using_nvrtc(source, (*options, "--fdevice-syntax-only", "--no-cache"))

    module = cupy.cuda.function.Module()
    module.load(bytes(kernels.build(source, check)))
    return module


class _Loan:
    """Holds a buffer of a pool, and tells `memory` before that goes back."""

    def __init__(self, pointer, size, stream):
        self.ptr, self.size, self._pointer, self._stream = pointer.ptr, size, pointer, stream
        memory.lend(self.ptr, size, stream)

    def __del__(self, is_finalizing=sys.is_finalizing):
        if not is_finalizing():
            memory.take_back(self.ptr, self._pointer.mem.size, self._stream)


def _device_loan(size):
    pointer = cupy.get_default_memory_pool().malloc(size)
    if not size:
        return pointer
    loan = _Loan(pointer, size, streams.stream_of(cupy.cuda.get_current_stream().ptr))
    lent = cupy.cuda.UnownedMemory(pointer.ptr, size, loan, pointer.device_id)
    return cupy.cuda.MemoryPointer(lent, 0)


def _pinned_loan(size):
    pointer = cupy.get_default_pinned_memory_pool().malloc(size)
    return cupy.cuda.PinnedMemoryPointer(_Loan(pointer, size, None), 0) if size else pointer
