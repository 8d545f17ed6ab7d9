import pytest
from devices import cupy_or_skip, open_or_skip


@pytest.fixture(params=["opencl", "cuda"])
def backend(request):
    """Each device back end that this machine has."""
    open_or_skip(request.param)
    return request.param


@pytest.fixture
def cupy():
    return cupy_or_skip()
