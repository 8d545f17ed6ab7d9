"""Input arrays that keep the values they had at a call, for a lazy run that reads them later.

A loop often fills one buffer again and again, and builds a result from it each time. A small array
is copied. To copy a large one would double the memory and the time of a short run, so it gets a
checksum instead, and a change is an error.
"""

from __future__ import annotations

import copy
from typing import cast

import dask.array as da
import numpy as np
from dask.task_spec import DataNode, GraphNode, Task
from dask.typing import Key
from dask.utils import format_bytes

from hpcarrays.arrays import GridArray, HostArray, NumpyLike
from hpcarrays.backends.pieces import copy_on_threads
from hpcarrays.errors import BadValueError
from hpcarrays.grid.box import Box
from hpcarrays.workers import thread_count

LARGEST_COPY = 2**25  # bytes

_SLAB = 2**18  # cells that are hashed at once


class HeldInput:
    """An array in memory, whose parts go into a task graph."""

    def __init__(self, array: NumpyLike) -> None:
        plain = type(array) in (np.ndarray, np.memmap) and not array.dtype.hasobject
        large = plain and _unrepeated(array).nbytes > LARGEST_COPY
        self._checked = large and not _is_file(array)
        self._array = array if large else cast(NumpyLike, private_copy(array))

    def node(self, key: Key | None, index: tuple[slice, ...]) -> GraphNode:
        """A node of a graph that gives the part at `index`, with the values that it has now."""
        part = self._array[index]
        if not self._checked:
            return DataNode(key, part)
        # The order of memory is the fastest to read, and is not kept on the way to a worker.
        order = sorted(range(part.ndim), key=lambda axis: -abs(part.strides[axis]))
        cells = _unrepeated(part).shape
        return Task(key, _unchanged, DataNode(None, part), cells, order, _hash(part, cells, order))


def private_copy(array: GridArray) -> GridArray:
    """The same values, in an array that nobody else can change. What is broadcast stays small."""
    if isinstance(array, da.Array):
        lazy: da.Array = array.copy()  # Assigning to a Dask array replaces its graph.
        return lazy
    if _is_file(array):
        return array
    if type(array) is np.ndarray and (small := _unrepeated(array)).shape != array.shape:
        return np.broadcast_to(small.copy(), array.shape)
    if type(array) is np.ndarray and array.nbytes > LARGEST_COPY and array.flags.c_contiguous:
        return array.copy() if array.dtype.hasobject else copy_on_threads(array, thread_count())
    return copy.copy(array)


def is_private(copied: object) -> bool:
    """Whether a result of `private_copy` holds its cells, and does not read them from elsewhere."""
    return not isinstance(copied, da.Array) and not _is_file(copied)


def _is_file(array: object) -> bool:
    """Whether it is a file mapped for reading, which like a Zarr store may not fit in memory."""
    return isinstance(array, np.memmap) and array.mode == "r"


def _unrepeated(array: HostArray) -> HostArray:
    """The array with one cell along each axis on which it is broadcast."""
    return array[(*(slice(None if stride else 1) for stride in array.strides), ...)]


def _hash(array: HostArray, shape: tuple[int, ...], order: list[int]) -> int:
    """A checksum of the array's first cells, up to `shape`, read with its axes in that `order`."""
    import xxhash

    cells = array[tuple(map(slice, shape))].transpose(order)
    slab: list[int] = []
    left = _SLAB
    for size in reversed(cells.shape):
        slab.insert(0, max(min(size, left), 1))
        left //= slab[0]
    state, whole = xxhash.xxh3_64(), Box.of_shape(cells.shape)
    for box in whole.tiles(slab):
        state.update(np.ascontiguousarray(cells[box.within(whole)]).view(np.uint8).data)
    return state.intdigest()


def _unchanged(
    part: HostArray, shape: tuple[int, ...], order: list[int], expected: int
) -> HostArray:
    if _hash(part, shape, order) != expected:
        raise BadValueError(
            "An input has changed since the call that made this result. An array of more than "
            f"{format_bytes(LARGEST_COPY)} is not copied: compute the result before you change "
            "it, or pass a copy."
        )
    return part
