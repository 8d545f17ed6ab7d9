"""Making Dask arrays: from arrays in memory, and from a layer of tasks."""

from __future__ import annotations

import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import dask.array as da
from dask.array.utils import meta_from_array
from dask.highlevelgraph import HighLevelGraph

from hpcarrays.errors import UnavailableError
from hpcarrays.grid.box import Box
from hpcarrays.grid.partition import Chunks, Partition
from hpcarrays.lazy.held_inputs import HeldInput


def require_graphs() -> None:
    if da.array_expr_enabled():
        raise UnavailableError(
            "hpcarrays builds task graphs, which Dask's array.query-planning does not take. Set "
            "it to False (DASK_ARRAY__QUERY_PLANNING=False) before dask.array is imported."
        )


def from_layer(
    layer: Mapping[Any, Any], name: str, inputs: Sequence[Any], chunks: Chunks, meta: Any
) -> da.Array:
    """The array whose blocks are the layer's tasks called `name`."""
    graph = HighLevelGraph.from_collections(name, layer, dependencies=inputs)
    return da.Array(graph, name, chunks, meta=meta)


def chunked(array: Any, partition: Partition) -> da.Array:
    """`array` in those chunks, with the values that it has now."""
    if isinstance(array, da.Array):
        same = array.chunks == partition.chunks
        lazy: da.Array = array.copy() if same else array.rechunk(partition.chunks)
        return lazy
    name, whole, held = f"array-{uuid.uuid4().hex}", Box.of_shape(array.shape), HeldInput(array)
    layer = {(name, *i): held.node((name, *i), partition.box(i).within(whole)) for i in partition}
    return from_layer(layer, name, [], partition.chunks, meta_from_array(array))


def broadcast(array: Any, partition: Partition, dtype: str | None = None) -> da.Array:
    """`array` on the whole grid, in its chunks. It is converted first, while it is small."""
    shape = partition.shape
    lazy = chunked(array, partition.narrowed(array.shape))
    wide: da.Array = da.broadcast_to(lazy.astype(dtype or lazy.dtype), shape, partition.chunks)
    return wide
