"""Memory for results and for tiles."""

from __future__ import annotations

import contextlib
import ctypes
import math
import mmap
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from hpcarrays.tracing.recording import span

_HUGE_PAGE = 2**21
_MOST_SPARE = 2**28  # bytes
_local = threading.local()
_spare: dict[int, list[Any]] = {}


def new_array(shape: Sequence[int], dtype: str) -> Any:
    """Like `np.empty`, but a large array goes back to the system as soon as it is dropped.

    malloc keeps freed chunks of up to 32 MiB for each thread, which adds a field to the peak.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < 2 * _HUGE_PAGE:
        return np.empty(shape, dtype)
    return pages(size)[:size].view(dtype).reshape(shape)


def scratch(size: int = 0) -> tuple[int, int]:
    """The address and size of this thread's scratch memory. Keeping it saves page faults."""
    if not hasattr(_local, "memory") or len(_local.memory) < size:
        _local.memory = pages(max(size, 2 * _HUGE_PAGE))
        _local.place = _local.memory.ctypes.data, len(_local.memory)
    place: tuple[int, int] = _local.place
    return place


def working_pages(size: int) -> Any:
    """As `pages`, for fields that the next solve or shot is likely to need again.

    Clearing used pages is several times quicker than faulting new ones in. Those that are kept go
    as soon as another size is asked for, so they don't add to a run's peak.
    """
    try:
        memory = _spare[size].pop()
        memory[:size] = 0
    except (KeyError, IndexError):
        _spare.clear()
        memory = pages(size)
    # Every view keeps this object alive, as it would not keep a slice.
    lent = (ctypes.c_char * size).from_buffer(memory)
    weakref.finalize(lent, _keep, size, memory).atexit = False
    return np.frombuffer(lent, np.uint8)


def _keep(size: int, memory: Any) -> None:
    if size + sum(each * len(kept) for each, kept in [*_spare.items()]) <= _MOST_SPARE:
        _spare.setdefault(size, []).append(memory)


def pages(size: int) -> Any:
    """Zeros, in huge pages if possible: those fault less, and let a tile fill the cache evenly."""
    try:
        with span("allocate", "host", size):
            memory = mmap.mmap(-1, size + _HUGE_PAGE, mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(f"Unable to allocate {size:,} bytes.") from error
    with contextlib.suppress(OSError, AttributeError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    data = np.frombuffer(memory, np.uint8)
    return data[-data.ctypes.data % _HUGE_PAGE :]
