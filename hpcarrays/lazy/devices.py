"""Moving a lazy run's chunks to a device at its start, and back at its end."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import dask.array as da
import numpy as np

from hpcarrays.arrays import Array
from hpcarrays.backends.gpu import transfers
from hpcarrays.backends.gpu.registry import open_device
from hpcarrays.lazy.tasks import Stream


def stream_of(backend: str) -> Stream:
    return functools.partial(transfers.stream, backend)


def device_memory(backend: str) -> tuple[str, int]:
    device = open_device(backend)
    return device.name, device.memory


def uploaded(arrays: Sequence[da.Array], backend: str) -> list[da.Array]:
    """The arrays with their chunks on the device.

    Each keeps its NumPy meta, which tells `downloaded` to bring it back.
    """
    return [_mapped(transfers.to_device, array, backend) for array in arrays]


def downloaded(arrays: Sequence[da.Array], backend: str) -> list[da.Array]:
    return [_mapped(transfers.to_host, array, backend) for array in arrays]


def _mapped(transfer: Callable[..., Array], array: da.Array, backend: str) -> da.Array:
    if not isinstance(array._meta, np.ndarray):
        return array
    moved: da.Array = array.map_blocks(transfer, backend, meta=array._meta)
    return moved
