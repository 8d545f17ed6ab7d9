"""Skipping the tests of a device that this machine lacks."""

import host_cuda
import pytest

import hpcarrays as ha
from hpcarrays.backends.gpu.registry import open_device
from hpcarrays.plan.cost import is_on_device


def open_or_skip(backend):
    """None for a back end that needs no device."""
    try:
        return open_device(backend) if is_on_device(backend) else None
    except ha.HpcArraysError as error:
        if backend == "cuda" and host_cuda.is_active():
            raise
        pytest.skip(str(error))


def cupy_or_skip(gpus=1):
    """CuPy, if it sees that many GPUs."""
    open_or_skip("cuda")
    import cupy

    if cupy.cuda.runtime.getDeviceCount() < gpus:
        pytest.skip(f"This needs {gpus} GPUs.")
    return cupy
