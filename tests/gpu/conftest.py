import pytest

import hpcarrays as ha
from hpcarrays.backends.gpu.device import open_device


@pytest.fixture(params=["opencl", "cuda"])
def backend(request):
    """Each device back end that this machine has."""
    try:
        open_device(request.param)
    except ha.HpcArraysError as error:
        pytest.skip(str(error))
    return request.param
