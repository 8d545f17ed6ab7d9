"""Making Dask arrays: from arrays in memory, and from a layer of tasks."""

from __future__ import annotations

import uuid
from collections.abc import Hashable, Mapping, Sequence
from typing import TypeVar, cast

import dask.array as da
from dask.array.utils import meta_from_array
from dask.highlevelgraph import HighLevelGraph
from dask.typing import DaskCollection, Graph

from hpcarrays.arrays import GridArray
from hpcarrays.errors import UnavailableError
from hpcarrays.grid.box import Box
from hpcarrays.grid.partition import Chunks, Partition
from hpcarrays.lazy.held_inputs import HeldInput

KeyT = TypeVar("KeyT", bound=Hashable)

BlockKey = tuple[str, *tuple[int, ...]]
"""The key of an array's block in a graph: the array's name, and the block's position."""


def require_graphs() -> None:
    """Refuse to go on if Dask is set to build expressions in place of task graphs."""
    if da.array_expr_enabled():
        raise UnavailableError(
            "hpcarrays builds task graphs, which Dask's array.query-planning does not take. Set "
            "it to False (DASK_ARRAY__QUERY_PLANNING=False) before dask.array is imported."
        )


def from_layer(
    layer: Mapping[KeyT, object],
    name: str,
    inputs: Sequence[da.Array],
    chunks: Chunks,
    meta: object,
) -> da.Array:
    """The array whose blocks are the layer's tasks called `name`."""
    collections = cast("Sequence[DaskCollection]", inputs)
    graph = HighLevelGraph.from_collections(name, cast(Graph, layer), dependencies=collections)
    return da.Array(graph, name, chunks, meta=meta)


def chunked(array: GridArray, partition: Partition) -> da.Array:
    """`array` in those chunks, with the values that it has now."""
    if isinstance(array, da.Array):
        same = array.chunks == partition.chunks
        lazy: da.Array = array.copy() if same else array.rechunk(partition.chunks)
        return lazy
    name, whole, held = f"array-{uuid.uuid4().hex}", Box.of_shape(array.shape), HeldInput(array)
    layer = {(name, *i): held.node((name, *i), partition.box(i).within(whole)) for i in partition}
    return from_layer(layer, name, [], partition.chunks, meta_from_array(array))


def broadcast(array: GridArray, partition: Partition, dtype: str | None = None) -> da.Array:
    """`array` on the whole grid, in its chunks. It is converted first, while it is small."""
    shape = partition.shape
    lazy = chunked(array, partition.narrowed(array.shape))
    wide: da.Array = da.broadcast_to(lazy.astype(dtype or lazy.dtype), shape, partition.chunks)
    return wide
