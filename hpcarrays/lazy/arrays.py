"""Making Dask arrays: from what users give, and from a halo layer."""

from __future__ import annotations

import uuid
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.array.core import normalize_chunks
from dask.array.utils import meta_from_array
from dask.base import is_dask_collection
from dask.highlevelgraph import HighLevelGraph

from hpcarrays.errors import BadTypeError, BadValueError, UnavailableError
from hpcarrays.grid.axes import find_axis
from hpcarrays.grid.box import Box
from hpcarrays.grid.partition import Chunks, Partition
from hpcarrays.ir.arithmetic import has_units
from hpcarrays.lazy.inputs import HeldInput
from hpcarrays.lazy.rounds import check_task_count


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


def as_array(value: Any, name: str, keeps_units: bool = False) -> Any:
    """A Dask array with known chunks, or an array in memory.

    A quantity with units is refused, unless the caller `keeps_units`.
    """
    if hasattr(value, "data_vars"):
        raise BadTypeError(f"{name} is a Dataset. Pass one of its variables.")
    if hasattr(value, "dims"):
        value = value.data  # xarray's Variable.
    if not keeps_units and has_units(value._meta if isinstance(value, da.Array) else value):
        raise BadTypeError(
            f"{name} has units, which would be lost. Convert it to the units that the computation "
            "is written in, and pass its magnitude."
        )
    if is_in_memory(value) and is_dask_collection(value):
        raise BadTypeError(
            f"{name} is a {type(value).__name__} around a Dask array. Pass the Dask array itself."
        )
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
