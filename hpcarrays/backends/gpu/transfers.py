"""What tasks call to reach a device. They name it, and each process opens its own."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any

from hpcarrays.backends.gpu.arrays import download, upload
from hpcarrays.backends.gpu.registry import open_device


def stream(backend: str, urgent: bool) -> AbstractContextManager[None]:
    return open_device(backend).stream(urgent)


def to_device(chunk: Any, backend: str) -> Any:
    device = open_device(backend)
    return device.to_chunk(upload(device, chunk))


def to_host(chunk: Any, backend: str) -> Any:
    return download(open_device(backend).from_chunk(chunk))
