"""A program's fields stay CuPy's, and its tables and numbers come back to the host."""

import dask
import numpy as np
import pytest
from devices import cupy_or_skip
from program_cases import assert_as_the_loop, maxwell, maxwell_args

import hpcarrays as ha

pytestmark = pytest.mark.cuda

LOPSIDED = (11, 1), (10,)


def assert_at(results, steps):
    cupy, arrays = cupy_or_skip(), dask.compute(*results)
    assert list(map(type, arrays)) == [cupy.ndarray] * 3 + [np.ndarray]
    named = dict(zip(("ez", "hx", "hy", "probe"), map(cupy.asnumpy, arrays), strict=True))
    assert_as_the_loop(named, maxwell, maxwell_args(), steps)


def test_a_simulation_that_resumes(tmp_path):
    args = list(map(cupy_or_skip().asarray, maxwell_args()))
    stores = {
        "checkpoint": ha.Checkpoint(tmp_path / "c"),
        "snapshots": ha.Snapshots(tmp_path / "s", 2),
    }
    ha.Simulation(maxwell, *args, chunks=LOPSIDED, **stores).run_to(3, 0, check_every=2)
    result = ha.Simulation(maxwell, *args, **stores).run_to(5)
    assert_at([array.data for array in result.values()], 5)


def test_iterate():
    args = map(cupy_or_skip().asarray, maxwell_args())
    assert_at(ha.iterate(maxwell, *args, steps=5, chunks=LOPSIDED), 5)
