"""The devices that this process has open, by the name of their back end."""

from __future__ import annotations

import functools
import importlib
import pkgutil
import threading

from hpcarrays.backends.gpu.device import Device
from hpcarrays.errors import UnavailableError

_opening = threading.Lock()
_OPENERS = {
    "cuda": ("cuda:CudaDevice", "cupy", "CuPy. Install this package's 'cuda12' or 'cuda13' extra"),
    "opencl": ("opencl:open_opencl", "pyopencl", "pyopencl. Install this package's 'opencl' extra"),
}
"""For each dialect: the function in this folder that opens a device, and the library it needs."""


def open_device(backend: str) -> Device:
    """The device for "cuda", "opencl" or "opencl:CHOICE"."""
    with _opening:
        return _open(backend)


@functools.cache
def _open(backend: str) -> Device:
    dialect, _, choice = backend.partition(":")
    opener, module, what = _OPENERS[dialect]
    try:
        importlib.import_module(module)
    except ImportError as error:
        raise UnavailableError(f"The {dialect} back end needs {what} ({error}).") from None
    device: Device = pkgutil.resolve_name(f"{__package__}.{opener}")(*[choice] * bool(choice))
    return device
