"""The ends of a lazy run on a device. Between them, chunks stay there."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import dask.array as da
import numpy as np

from hpcarrays.backends.gpu import transfers
from hpcarrays.backends.gpu.registry import open_device
from hpcarrays.lazy.tasks import Stream


def stream_of(backend: str) -> Stream:
    return functools.partial(transfers.stream, backend)


def device_memory(backend: str) -> tuple[str, int]:
    device = open_device(backend)
    return device.name, device.memory


def uploaded(arrays: Sequence[da.Array], backend: str) -> list[da.Array]:
    """An array keeps its NumPy meta, which tells `downloaded` to bring it back."""
    return [_mapped(transfers.to_device, array, backend) for array in arrays]


def downloaded(arrays: Sequence[da.Array], backend: str) -> list[da.Array]:
    return [_mapped(transfers.to_host, array, backend) for array in arrays]


def _mapped(transfer: object, array: da.Array, backend: str) -> da.Array:
    if not isinstance(array._meta, np.ndarray):
        return array
    moved: da.Array = array.map_blocks(transfer, backend, meta=array._meta)
    return moved
