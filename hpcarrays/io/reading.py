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
from hpcarrays.io.labels import default_dims

if TYPE_CHECKING:
    import xarray as xr

CHUNK_BYTES = 2**25
"""Large enough for deep halos to cost little, and small enough to stream."""

_RANGES = ("valid_range", "valid_min", "valid_max")


def open_grid(path: Path, name: str, group: str = "") -> xr.Dataset:
    """The file's variables, unread. A bare array, as in a .npy file, is called `name`.

    Missing values become NaN and packed integers become floats. Times stay the numbers that the
    file has, with their units, so that any calendar is written back as it was.
    """
    import xarray as xr

    if not path.exists():
        raise MissingFileError(f"There is no file {path}.")
    try:
        raw = _open_raw(path, name, group or None)
        for variable in raw.variables.values():
            _note_valid_range(variable)
        if any(variable.encoding.get("mapped") for variable in raw.variables.values()):
            return raw
        return xr.decode_cf(raw, decode_times=False, decode_timedelta=False)
    except (OSError, ValueError, KeyError, EOFError) as error:
        raise StorageError(f"{path} cannot be read as NetCDF, Zarr or .npy: {error}") from None


def contents(path: Path) -> set[str]:
    """The names of the variables and groups at a file's top."""
    if path.is_dir():
        import zarr

        stored = zarr.open(path, mode="r")
        return set(stored.keys()) if isinstance(stored, zarr.Group) else set()
    import netCDF4

    with netCDF4.Dataset(path) as file:
        return {*file.variables, *file.groups}


def find_variable(dataset: xr.Dataset, name: str, path: Path | str) -> xr.DataArray:
    """Letter case matters only where it tells two variables apart."""
    names = [key for key in dataset.variables if str(key).lower() == name.lower()]
    if name not in names and len(names) != 1:
        raise BadValueError(f"{path} has no variable {name!r}. {list_variables(dataset)}")
    found = dataset[name if name in names else names[0]]
    if len(set(found.dims)) < found.ndim:
        raise BadValueError(f"{found.name} has a dimension twice, in {found.dims}. Rename one.")
    return found


def list_variables(dataset: xr.Dataset) -> str:
    if not dataset.data_vars:
        return "It has none at its top. Name one in a group as GROUP/NAME."
    return f"It has {', '.join(map(str, dataset.data_vars))}."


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
    """`array`, to be read chunk by chunk, with NaN outside its valid range."""
    if array.encoding.get("mapped"):
        return array  # Dask would copy and hash all of it.
    lazy = array.chunk({dim: chunks[dim] for dim in array.dims if dim in chunks})
    if "valid" in array.encoding and array.dtype.kind == "f":
        low, high = array.encoding["valid"]
        lazy = lazy.copy(data=da.where((lazy.data < low) | (lazy.data > high), np.nan, lazy.data))
    return lazy


def _note_valid_range(variable: xr.Variable) -> None:
    """xarray does not mask by a valid range, and would leave it in packed units."""
    attrs = variable.attrs
    if attrs.keys().isdisjoint(_RANGES):
        return
    ends = attrs.get(
        "valid_range", (attrs.get("valid_min", -np.inf), attrs.get("valid_max", np.inf))
    )
    if np.size(ends) != 2 or np.asarray(ends).dtype.kind not in "iuf":
        return
    low, high = map(float, ends)
    if {"scale_factor", "add_offset"} & attrs.keys():
        stated = [attrs.pop(key) for key in _RANGES if key in attrs]
        if np.asarray(stated[0]).dtype.kind != "f":  # A range of floats is unpacked already.
            scale, offset = attrs.get("scale_factor", 1), attrs.get("add_offset", 0)
            low, high = sorted(
                float(scale) * end + float(offset) for end in (low - 0.5, high + 0.5)
            )
    variable.encoding["valid"] = low, high


def _open_raw(path: Path, name: str, group: str | None) -> xr.Dataset:
    import xarray as xr

    if path.is_dir():
        return _open_zarr(path, name, group)
    if path.suffix.lower() == ".npy":
        mapped = np.asarray(np.lib.format.open_memmap(path, mode="r"))
        return xr.Dataset({name: (default_dims(mapped.ndim), mapped, {}, {"mapped": True})})

    from netCDF4 import default_fillvals

    raw = xr.open_dataset(path, engine="netcdf4", group=group, decode_cf=False, cache=False)
    with path.open("rb") as file:
        if file.read(3) == b"CDF" and raw.nbytes > path.stat().st_size:
            # The library would read zeros past its end.
            raise ValueError("it is shorter than its variables, so was cut off")
    for array in raw.data_vars.values():
        # With no fill value of its own, a variable has its type's. Plain integers stay integers.
        real = array.dtype.kind == "f" or (
            array.dtype.itemsize > 1 and "scale_factor" in array.attrs
        )
        if real and array.attrs.keys().isdisjoint({"_FillValue", "missing_value"}):
            array.attrs["_FillValue"] = array.dtype.type(default_fillvals[array.dtype.str[1:]])
    return raw


def _open_zarr(path: Path, name: str, group: str | None) -> xr.Dataset:
    import xarray as xr
    import zarr

    options: dict[str, Any] = {"engine": "zarr", "consolidated": False, "decode_cf": False}
    stored = zarr.open(path, mode="r")
    if isinstance(stored, zarr.Group):
        return xr.open_dataset(path, group=group, cache=False, **options)
    attrs: dict[str, Any] = dict(stored.attrs)
    dims = attrs.pop("_ARRAY_DIMENSIONS", None) or getattr(stored.metadata, "dimension_names", None)
    named = bool(dims) and all(dims or ())
    if named and any((path.parent / mark).exists() for mark in ("zarr.json", ".zgroup")):
        return xr.open_dataset(path.parent, cache=False, **options)[[path.name]]
    dims = list(dims or ()) if named else default_dims(stored.ndim)
    encoding = {"preferred_chunks": dict(zip(dims, stored.chunks, strict=True)), "named": named}
    return xr.Dataset({name: (dims, da.from_zarr(stored), attrs, encoding)})
