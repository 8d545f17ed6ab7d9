"""Making Dask arrays: from what users give, and from a halo layer."""

from __future__ import annotations

import uuid
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.array.core import normalize_chunks
from dask.array.utils import meta_from_array
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode

from hpcarrays.errors import BadTypeError, BadValueError, UnavailableError
from hpcarrays.graph.rounds import check_task_count
from hpcarrays.layout.axes import find_axis
from hpcarrays.layout.box import Box
from hpcarrays.layout.partition import Chunks, Partition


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


def as_array(value: Any, name: str) -> Any:
    """A Dask array with known chunks, or an array in memory."""
    if hasattr(value, "data_vars"):
        raise BadTypeError(f"{name} is a Dataset. Pass one of its variables.")
    if hasattr(value, "dims"):
        value = value.data  # xarray's Variable.
    if isinstance(value, da.Array):
        if np.isnan(value.shape).any():
            raise BadValueError(f"{name} has chunks of unknown size. Call compute_chunk_sizes().")
        return value
    if hasattr(value, "chunks") and hasattr(value, "shape") and not is_in_memory(value):
        return da.from_array(value)  # Zarr or HDF5, which may be larger than memory.
    try:
        return value if is_in_memory(value) else np.asanyarray(value)
    except ValueError as error:
        raise BadValueError(f"{name} is not a rectangular array: {error}") from None


def is_in_memory(value: Any) -> bool:
    return hasattr(value, "__array_function__") and not isinstance(value, da.Array | np.generic)


def chunked(array: Any, partition: Partition) -> da.Array:
    """`array` in those chunks. One in memory is neither copied nor hashed, as Dask would."""
    if isinstance(array, da.Array):
        return array if array.chunks == partition.chunks else array.rechunk(partition.chunks)
    name, whole = f"array-{uuid.uuid4().hex}", Box.of_shape(array.shape)
    nodes = (DataNode((name, *i), array[partition.box(i).within(whole)]) for i in partition)
    layer = {node.key: node for node in nodes}
    return from_layer(layer, name, [], partition.chunks, meta_from_array(array))


def broadcast(array: Any, partition: Partition, dtype: str | None = None) -> da.Array:
    """`array` on the whole grid, in its chunks. It is converted first, while it is small."""
    shape = partition.shape
    lazy = chunked(array, partition.narrowed(array.shape))
    wide: da.Array = da.broadcast_to(lazy.astype(dtype or lazy.dtype), shape, partition.chunks)
    return wide


def parse_chunks(chunks: Any, like: Any, names: Sequence[Hashable]) -> Partition:
    """Chunks in any of Dask's forms. Axes that a dict leaves out stay as they are in `like`."""
    before = like.chunks if isinstance(like, da.Array) else None
    if isinstance(chunks, Mapping):
        given = {find_axis(key, names, "chunks"): size for key, size in chunks.items()}
        chunks = tuple(given.get(axis, size) for axis, size in enumerate(before or like.shape))
    try:
        sizes = normalize_chunks(chunks, like.shape, dtype=like.dtype, previous_chunks=before)
        if not all(parts and min(parts) >= 0 for parts in sizes):
            raise ValueError("sizes must be positive")
    except (ValueError, TypeError, ZeroDivisionError, AssertionError) as error:
        kind = BadTypeError if isinstance(error, TypeError) else BadValueError
        raise kind(
            f"chunks={chunks!r} does not suit shape {like.shape} ({error}). Give a size, a size "
            "per axis, or a dict from an axis to a size."
        ) from None
    partition = Partition(sizes)
    check_task_count(len(partition))
    return partition
