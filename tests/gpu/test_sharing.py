"""A kernel with a version for a device, beside one for the processor."""

import numpy as np
import pytest

import hpcarrays as ha
from hpcarrays import access, schedule

A, B = np.random.default_rng(0).random((2, 50, 33), np.float32)


@pytest.mark.parametrize("how", [None, schedule.Static([1, 2]), schedule.Auto()])
def test_each_device_gets_its_own_arrays(backend, how):
    def there(a, b):
        assert type(a).__module__.startswith({"cuda": "cupy", "opencl": "pyopencl"}[backend])
        return a - b

    kernel = {"cpu": np.subtract, backend: there} if how else {backend: there}
    options = {"schedule": how, "devices": ["cpu", backend]} if how else {"chunks": 20}
    inputs = (A, access.OneToOne()), (B, access.OneToOne())
    np.testing.assert_array_equal(ha.parallel_for(kernel, *inputs, **options), A - B)
    assert not how or all(device.share for device in how.report.devices)


def test_on_workers(backend, request):
    pytest.importorskip("distributed")
    request.getfixturevalue("client")
    kernel, how = {"cpu": np.negative, backend: lambda a: -a}, schedule.Dynamic(4)
    got = ha.parallel_for(kernel, (A, access.OneToOne()), schedule=how, devices=[backend, "cpu"])
    np.testing.assert_array_equal(got, -A)
    assert how.report.devices[0].name == f"worker 0 ({backend})"
    assert how.report.devices[0].share
