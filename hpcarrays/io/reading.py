"""Opening NetCDF, Zarr and .npy files, lazily."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dask.array as da
import numpy as np
from dask.array.core import normalize_chunks

from hpcarrays.errors import BadValueError, MissingFileError, StorageError

if TYPE_CHECKING:
    import xarray as xr

CHUNK_BYTES = 2**25
"""Large enough for deep halos to cost little, and small enough to stream."""

_PACKED_RANGES = ("valid_range", "valid_min", "valid_max")


def open_grid(path: Path, name: str) -> xr.Dataset:
    """The file's variables, unread. A bare array, as in a .npy file, is called `name`.

    Missing values become NaN and packed integers become floats. Times stay the numbers that the
    file has, with their units, so that any calendar is written back as it was.
    """
    if not path.exists():
        raise MissingFileError(f"There is no file {path}.")
    try:
        dataset = _open(path, name)
    except (OSError, ValueError, KeyError, EOFError) as error:
        raise StorageError(f"{path} cannot be read as NetCDF, Zarr or .npy: {error}") from None
    for variable in dataset.variables.values():
        if {"scale_factor", "add_offset"} & variable.encoding.keys():
            # Such a range is in packed units, and would hide the unpacked values from readers.
            variable.attrs = {k: v for k, v in variable.attrs.items() if k not in _PACKED_RANGES}
    return dataset


def find_variable(dataset: xr.Dataset, name: str, path: Path | str) -> xr.DataArray:
    """Letter case matters only where it tells two variables apart."""
    names = [key for key in dataset.variables if str(key).lower() == name.lower()]
    if name not in names and len(names) != 1:
        raise BadValueError(
            f"{path} has no variable {name!r}. It has {', '.join(map(str, dataset.data_vars))}."
        )
    return dataset[name if name in names else names[0]]


def choose_chunks(array: xr.DataArray, dims: Sequence[Hashable]) -> tuple[tuple[int, ...], ...]:
    """Chunks that follow the file's, or else keep the dimensions `dims` together."""
    stored = array.encoding.get("preferred_chunks")
    sizes: list[Any] = ["auto" if array.size else -1] * array.ndim
    if array.size and not stored:
        whole = math.prod(array.sizes[dim] for dim in dims) * array.dtype.itemsize <= CHUNK_BYTES
        along, across = (-1, "auto") if whole else ("auto", 1)
        sizes = [along if dim in dims else across for dim in array.dims]
    before = tuple(stored.get(dim, size) for dim, size in array.sizes.items()) if stored else None
    return tuple(normalize_chunks(tuple(sizes), array.shape, CHUNK_BYTES, array.dtype, before))


def lazily(array: xr.DataArray, chunks: Mapping[Hashable, Any]) -> xr.DataArray:
    """`array`, to be read chunk by chunk."""
    if array.encoding.get("mapped"):
        return array  # Dask would copy and hash all of it.
    return array.chunk({dim: chunks[dim] for dim in array.dims if dim in chunks})


def default_dims(ndim: int) -> list[str]:
    return [*(f"batch_{axis}" for axis in range(ndim - 3)), *"zyx"[max(3 - ndim, 0) :]]


def _open(path: Path, name: str) -> xr.Dataset:
    import xarray as xr

    options: dict[str, Any] = {"decode_times": False, "decode_timedelta": False, "cache": False}
    if path.is_dir():
        import zarr

        stored = zarr.open(path, mode="r")
        if isinstance(stored, zarr.Group):
            return xr.open_dataset(path, engine="zarr", consolidated=False, **options)
        dims = default_dims(stored.ndim)
        encoding = {"preferred_chunks": dict(zip(dims, stored.chunks, strict=True))}
        return xr.Dataset({name: (dims, da.from_zarr(stored), dict(stored.attrs), encoding)})
    if path.suffix.lower() == ".npy":
        mapped = np.lib.format.open_memmap(path, mode="r")
        return xr.Dataset(
            {name: (default_dims(mapped.ndim), np.asarray(mapped), {}, {"mapped": True})}
        )
    return xr.open_dataset(path, engine="netcdf4", **options)
