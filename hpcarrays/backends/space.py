"""Where a back end keeps its arrays: host memory here, and a device's in `gpu/space.py`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from hpcarrays.backends.host_memory import new_array, working_pages

Memory = object
"""Bytes that a back end has allocated: NumPy's, CuPy's or OpenCL's."""

_NO_STREAM = nullcontext()
_HUGE = 2**21


class Message:
    """Bytes that go to or come from one peer. A transport sees `host`; copies go through views."""

    def __init__(self, size: int) -> None:
        self.host = np.zeros(size, np.uint8)

    def view(self, offset: int, shape: Sequence[int], dtype: np.dtype[Any]) -> Any:
        size = math.prod(shape) * dtype.itemsize
        return self.host[offset : offset + size].view(dtype).reshape(shape)


class Space:
    largest_array = 2**62
    """In bytes."""

    def stream(self, urgent: bool) -> AbstractContextManager[None]:
        """See `Device.stream`."""
        return _NO_STREAM

    def empty(self, shape: Sequence[int], dtype: Any) -> Any:
        return new_array(shape, dtype)

    def zeros(self, size: int) -> Any:
        """Bytes that start at a multiple of 64."""
        if size >= _HUGE:
            return working_pages(size)
        memory = np.zeros(size + 64, np.uint8)
        return memory[-memory.ctypes.data % 64 :]

    def undefined(self, size: int) -> Any:
        """As `zeros`, but they may hold anything."""
        return working_pages(size, cleared=False) if size >= _HUGE else self.zeros(size)

    def strided(
        self, memory: Any, offset: int, shape: Sequence[int], strides: Sequence[int], dtype: Any
    ) -> Any:
        """An array in memory from `zeros`. The offset and the strides are in bytes."""
        return np.ndarray(shape, dtype, memory, offset, strides)

    def message(self, size: int) -> Message:
        return Message(size)

    def stage_out(self, messages: Iterable[Any]) -> None:
        """Bring what was written through views to `host`."""

    def stage_in(self, messages: Iterable[Any]) -> None:
        """Bring `host` to the views."""

    def from_chunk(self, chunk: Any) -> Any:
        """A NumPy or CuPy array as one of this space. It is copied only if it lives elsewhere."""
        return chunk

    def to_chunk(self, array: Any) -> Any:
        """The same memory, as a NumPy or CuPy array."""
        return array

    def to_host(self, array: Any) -> Any:
        return array
