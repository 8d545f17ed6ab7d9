"""Blocks that stay on a device, on OpenCL and on CUDA."""

import re

import dask
import dask.array as da
import numpy as np
import pytest
import runs
from hpcarrays.solvers.catalog import STENCILS

import hpcarrays as ha
from hpcarrays.backends.gpu.registry import open_device

xr = pytest.importorskip("xarray")


@pytest.mark.slow
@pytest.mark.parametrize(("chunks", "depth"), [(None, None), ((23, 38), 1), ((16, 20), 5)])
def test_same_bits_as_iterate(backend, chunks, depth):
    with dask.config.set({"hpcarrays.steps-per-exchange": depth}):
        simulation = runs.simulation(backend=backend, chunks=chunks)
        early, late = simulation.run_to(37), simulation.run_to(111)
    runs.assert_at(late, 111, backend=backend)
    runs.assert_at(early, 37, backend=backend)


def test_tol_stops_at_the_first_calm_check(backend):
    u = np.zeros(3000, np.int8)
    u[:2] = -128, 127
    simulation = ha.Simulation(lambda u: u[-1], u, boundary=0, chunks=1700, backend=backend)
    assert simulation.run_to(9999, 0).attrs == {"step": 3100, "converged": 1}


def test_stores_go_from_the_processor_to_the_device_and_back(backend, tmp_path):
    pytest.importorskip("zarr")
    stores = {
        "checkpoint": ha.Checkpoint(tmp_path / "c", 7),
        "snapshots": ha.Snapshots(tmp_path / "s", 20),
    }
    fields = runs.U, runs.U
    for step, name in ((20, "numpy"), (40, backend), (60, "numpy")):
        got = runs.simulation(backend=name, chunks=(23, 38), **stores).run_to(step)
        args = runs.wave, *fields, runs.SPEED, 0.25
        fields = runs.iterated(*args, steps=20, boundary=runs.BOUNDARY, backend=name)
        for dataset in (got, xr.open_zarr(tmp_path / "s").sel(step=step)):
            np.testing.assert_array_equal([dataset["u"], dataset["old"]], fields)


def test_a_grid_too_large_for_the_workers_devices_is_refused(backend, request):
    pytest.importorskip("distributed")
    request.getfixturevalue("client")
    huge = da.zeros((2**20, 2**20), np.float32, chunks=2**17)
    with pytest.raises(ha.HpcArraysError, match=re.escape(open_device(backend).name)):
        ha.Simulation(STENCILS["2d4"], huge, backend=backend).run_to(1)
