"""The functions of Dask tasks that move chunks to and from a device.

A task names its device by the back end, and each process opens its own.
"""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import cast

from hpcarrays.arrays import Array, HostArray
from hpcarrays.backends.gpu.arrays import DeviceArray, download, upload
from hpcarrays.backends.gpu.registry import open_device


def stream(backend: str, urgent: bool) -> AbstractContextManager[None]:
    return open_device(backend).stream(urgent)


def to_device(chunk: HostArray, backend: str) -> Array:
    device = open_device(backend)
    return device.to_chunk(upload(device, chunk))


def to_host(chunk: Array, backend: str) -> HostArray:
    return download(cast(DeviceArray, open_device(backend).from_chunk(chunk)))
