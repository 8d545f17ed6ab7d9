"""Reading an array of plain bytes lazily, and telling why bytes do not fit their description."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypedDict

import dask.array as da
import numpy as np
from dask.base import tokenize
from numpy.typing import DTypeLike, NDArray

from hpcarrays.arrays import DType
from hpcarrays.errors import BadValueError, StorageError
from hpcarrays.io.readers import CHUNK_BYTES

BYTE_ORDERS: dict[str, Literal["<", ">"]] = {"little": "<", "big": ">"}

# What `map_blocks` says of the chunk to make: its start and stop along each axis.
_BlockInfo = TypedDict("_BlockInfo", {"array-location": list[tuple[int, int]]})


def parse_byteorder(text: str) -> str:
    word = str(text).strip().lower().removesuffix("endian").rstrip("-_ ")
    word = {"<": "little", "lsb": "little", ">": "big", "msb": "big"}.get(word, word)
    if word not in BYTE_ORDERS:
        raise BadValueError(f"Unknown byteorder {text!r}. Use 'little' or 'big'.")
    return word


def number_type(dtype: DTypeLike | None, byteorder: str | None) -> DType:
    """The type of a raw file's values: little-endian float32, but for what the user says."""
    try:
        kind = np.dtype("float32" if dtype is None else dtype)
    except (TypeError, ValueError, SyntaxError):
        kind = np.dtype(object)
    if kind.kind not in "iuf":
        raise BadValueError(f"Unsupported dtype {dtype!r}. Use one such as 'float32' or 'int16'.")
    big = kind.byteorder == ">"
    order = BYTE_ORDERS[parse_byteorder(byteorder or ("big" if big else "little"))]
    if big and order == "<":
        raise BadValueError(f"dtype={dtype!r} is big-endian, but byteorder is not. Give only one.")
    return kind.newbyteorder(order)


@dataclass(frozen=True)
class MappedArray:
    """Where an array lies in a file. It pickles as this description, where a memmap sends data."""

    path: Path
    dtype: DType
    shape: tuple[int, ...]
    order: Literal["C", "F"] = "C"
    offset: int = 0

    def view(self) -> NDArray[np.number]:
        try:
            mapped = np.memmap(self.path, self.dtype, "r", self.offset, self.shape, self.order)
        except (OSError, ValueError) as error:
            raise StorageError(f"{self.path} cannot be read, or has changed: {error}") from None
        return np.asarray(mapped)

    def __dask_tokenize__(self) -> tuple[str, int, int, int]:
        # A file that was written anew must not be served from a cluster's memory.
        stat = self.path.stat()
        return repr(self), stat.st_size, stat.st_mtime_ns, stat.st_ino

    def lazy(self) -> da.Array:
        """As a Dask array in this machine's byte order. Each chunk is one stretch of the file."""
        step = 1 if self.order == "C" else -1
        chunks = slabs(self.shape[::step], self.dtype.itemsize)[::step]
        meta = np.empty((0,) * len(self.shape), self.dtype.newbyteorder("="))
        chunks = da.core.normalize_chunks(chunks, self.shape)
        result: da.Array = da.map_blocks(
            self._read, name=f"read-raw-{tokenize(self)}", chunks=chunks, meta=meta
        )
        return result

    def _read(self, block_info: Mapping[None, _BlockInfo]) -> NDArray[np.number]:
        box = tuple(slice(*ends) for ends in block_info[None]["array-location"])
        return self.view()[box].astype(self.dtype.newbyteorder("="), order="C")


def slabs(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    """The shape of a chunk that is whole along as many of the last axes as fit."""
    room, sizes = CHUNK_BYTES // itemsize, []
    for size in reversed(shape):
        sizes.append(max(1, min(size, room)))
        room //= size
    return tuple(reversed(sizes))


def fitted(array: MappedArray) -> MappedArray:
    """`array`, past Fortran's record marker if it has one. A file of another size is refused."""
    wanted = math.prod(array.shape) * array.dtype.itemsize
    size = array.path.stat().st_size - array.offset
    if size == wanted:
        return array
    start = array.offset or 4
    if array.path.stat().st_size == wanted + 8 and start == 4:
        stored = MappedArray(array.path, np.dtype("u1"), (wanted + 8,)).view()
        first, last = stored[:4].tobytes(), stored[-4:].tobytes()
        if first == last and wanted in (int.from_bytes(first), int.from_bytes(first, "little")):
            return dataclasses.replace(array, offset=4)
    after = f" after the first {array.offset:,}" if array.offset else ""
    raise BadValueError(
        f"{array.path} has {max(size, 0):,} bytes{after}, but the shape {array.shape} in "
        f"{array.dtype.name} needs a size of {wanted:,}. {_size_cause(array, size, wanted)}"
    )


def _size_cause(array: MappedArray, size: int, wanted: int) -> str:
    """The likely reason why a file has `size` bytes and not those `wanted`, for a message."""
    cells, causes = math.prod(array.shape), []
    if size % cells == 0 and (kind := {2: "int16", 4: "float32", 8: "float64"}.get(size // cells)):
        return f"That is {size // cells} bytes a value: give dtype='{kind}', or check the shape."
    for samples in (array.shape[-1], array.shape[0]):
        if (extra := size - wanted - 240 * cells // samples) in (0, 3600):
            return f"That leaves room for trace headers: give format='{'segy' if extra else 'su'}'."
    for axis, length in enumerate(array.shape):
        if size > 0 and size % (layer := wanted // length) == 0:
            causes.append(str((*array.shape[:axis], size // layer, *array.shape[axis + 1 :])))
    if size == math.prod(more := tuple(n + 1 for n in array.shape)) * array.dtype.itemsize:
        causes.append(str(more))
    if causes:
        return f"The shape is likely wrong: {' or '.join(causes)} would fit."
    if size < wanted:
        return "The shape is wrong, or the file was cut off."
    return (
        "The shape is wrong, or the file has a header, which "
        f"offset={array.offset + size - wanted} would skip."
    )


def ordinary_share(values: NDArray[np.number]) -> float:
    """The share of `values` that have an everyday size. Swapped bytes give any size at all."""
    real = values.dtype.kind == "f"
    with np.errstate(invalid="ignore"):
        # A swapped 16-bit integer is never huge, and shows only by its sign.
        sizes = (np.abs(values) if real else values).astype(np.float64)
    sizes = sizes[np.abs(sizes) > 0]
    low, high = (1e-10, 1e8) if real else (50, 25_000)
    return float(np.mean((sizes >= low) & (sizes <= high))) if sizes.size else 1.0


def check_byte_order(array: MappedArray, insist: bool) -> None:
    """Refuse values that are ordinary only when swapped, or, unless the user insists, never."""
    flat = array.view().ravel(order="K")
    runs = np.linspace(0, max(flat.size - 256, 0), 256).astype(int)
    sample = np.concatenate([flat[start : start + 256] for start in np.unique(runs)])
    share, swapped = ordinary_share(sample), ordinary_share(sample.byteswap())
    used, other = ("big", "little") if array.dtype.str[0] == ">" else ("little", "big")
    shown = ", ".join(f"{value:.4g}" for value in sample[sample != 0][:3].tolist())
    start = f"Read as {used}-endian {array.dtype.name}, {array.path} holds values such as {shown}."
    if swapped >= 0.95 and share < 0.9:
        first = sample[sample != 0][:1].byteswap().item()
        raise BadValueError(
            f"{start} Its byte order is the other one, in which the first is {first:.6g}. "
            f"Give byteorder='{other}'."
        )
    if share < 0.5 and not insist:
        raise BadValueError(
            f"{start} The likely cause is another number type, a header, or the byte order. "
            "Give dtype=, offset= or byteorder=. With dtype and byteorder, any values are accepted."
        )
