"""CuPy arrays and dask-cuda. These need a GPU."""

import contextlib
import copy

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client
from hpcarrays.solvers.catalog import STENCILS

import hpcarrays as ha
from hpcarrays.resident.simulation import last_ending

pytestmark = pytest.mark.parametrize("backend", ["cuda"], indirect=True)

U = np.random.default_rng(0).random((300, 517), dtype=np.float32)
OPTIONS = {"steps": 50, "boundary": {0: "periodic", 1: ("nearest", 1.0)}}


def test_cupy_in_gives_cupy_out(backend):
    import cupy

    expected = ha.iterate(STENCILS["heat"], U, U[0], **OPTIONS).compute()
    for given in (cupy.asarray(U), cupy.asarray(U.T).T, da.from_array(cupy.asarray(U), 128)):
        got = ha.iterate(STENCILS["heat"], given, U[0], **OPTIONS).compute()
        assert isinstance(got, cupy.ndarray)
        np.testing.assert_allclose(got.get(), expected, rtol=1e-5)
    with pytest.raises(TypeError, match="cannot read CuPy"):
        ha.iterate(STENCILS["heat"], given, backend="cpu")


@pytest.mark.parametrize("options", [{}, {"steps": 3, "border_first": True}])
def test_map_overlap_keeps_the_array_type(backend, options):
    import cupy

    def run(array):
        lazy = da.from_array(array, 128)
        return ha.map_overlap(
            lambda b: np.roll(b, 1, (0, 1)), lazy, depth=1, boundary=(2, "mirror"), **options
        )

    got = run(cupy.asarray(U)).compute()
    assert (type(got), got.dtype) == (cupy.ndarray, np.float32)
    np.testing.assert_array_equal(got.get(), run(U))


@pytest.mark.parametrize("chunks", [None, (170, 300)])
def test_a_simulation_of_cupy_in_gives_cupy_out(backend, chunks):
    import cupy

    pytest.importorskip("xarray")
    expected = ha.iterate(STENCILS["heat"], U, U[0], backend=backend, **OPTIONS).compute()
    for given in (cupy.asarray(U), cupy.asarray(U.T).T, da.from_array(cupy.asarray(U), 128)):
        simulation = ha.Simulation(
            STENCILS["heat"], given, U[0], boundary=OPTIONS["boundary"], chunks=chunks
        )
        start, _, end = (simulation.run_to(step)["u"].data for step in (0, 13, OPTIONS["steps"]))
        got = end.compute()
        assert isinstance(got, cupy.ndarray)
        np.testing.assert_array_equal(got.get(), expected)
        np.testing.assert_array_equal(start.compute().get(), U)


def test_cupy_resumes_a_checkpoint_that_numpy_began(backend, tmp_path):
    import cupy

    def simulation(u):
        options = {"boundary": OPTIONS["boundary"], "checkpoint": ha.Checkpoint(tmp_path / "c")}
        return ha.Simulation(STENCILS["heat"], u, U[0], backend=backend, **options)

    for name in ("xarray", "zarr"):
        pytest.importorskip(name)
    simulation(U).run_to(13)
    resumed = simulation(cupy.asarray(U))
    assert resumed.step == 13
    expected = ha.iterate(STENCILS["heat"], U, U[0], backend=backend, **OPTIONS).compute()
    got = resumed.run_to(OPTIONS["steps"])["u"].data.compute()
    np.testing.assert_array_equal(got.get(), expected)


@pytest.mark.parametrize("chunks", [None, (170, 300)])
def test_a_block_program_gets_and_gives_cupy(backend, chunks):
    import cupy

    def shift(block, u, row):
        for _ in range(20):
            u[block.own] = u[:-2, :-2] + row[block.own]
            block.start_exchange(u)
            block.finish_exchange()
        return u, block.all_reduce(u[block.own].max(), "max"), [type(u), type(row)]

    expected = U
    for _ in range(20):
        expected = np.roll(expected, 1, (0, 1)) + U[0]
    options = {"boundary": "periodic", "chunks": chunks}
    got, largest, types = ha.run_blocks(shift, cupy.asarray(U), U[0], **options)
    assert (types, largest) == ([cupy.ndarray] * 2, expected.max())
    np.testing.assert_array_equal(got.compute().get(), expected)


@contextlib.contextmanager
def two_workers():
    dask_cuda = pytest.importorskip("dask_cuda", exc_type=ImportError)
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with dask_cuda.LocalCUDACluster("0", **addresses) as cluster, Client(cluster) as client:
        # A second worker shares the GPU, so that borders and halos travel even with one.
        cluster.worker_spec["second"] = copy.deepcopy(cluster.worker_spec[0])
        cluster.scale(2)
        client.wait_for_workers(2, timeout=60)
        yield


def test_a_simulation_on_a_local_cuda_cluster(backend):
    pytest.importorskip("xarray")
    expected = ha.iterate(STENCILS["heat"], U, U[0], backend=backend, **OPTIONS).compute()
    with two_workers():
        simulation = ha.Simulation(STENCILS["heat"], U, U[0], boundary=OPTIONS["boundary"])
        got = simulation.run_to(OPTIONS["steps"])["u"]
        assert (last_ending(simulation).backend, got.data.npartitions) == ("cuda", 2)
        np.testing.assert_array_equal(got, expected)


def test_on_a_local_cuda_cluster(backend):
    import cupy

    expected = ha.iterate(STENCILS["heat"], U, U[0], backend=backend, **OPTIONS).compute()
    with two_workers():
        with dask.config.set({"hpcarrays.steps-per-exchange": 8}):
            from_host, from_device = (
                ha.iterate(STENCILS["heat"], u, U[0], **OPTIONS) for u in (U, cupy.asarray(U))
            )
        assert "cuda back end" in ha.explain(from_host)
        np.testing.assert_array_equal(from_host, expected)
        pytest.importorskip("numba.cuda", reason="distributed needs numba-cuda to send CuPy arrays")
        np.testing.assert_array_equal(from_device.compute().get(), expected)


def test_connect_gives_a_worker_its_gpu(backend):
    pytest.importorskip("dask_cuda", exc_type=ImportError)
    expected = ha.iterate(STENCILS["heat"], U, U[0], backend=backend, **OPTIONS).compute()
    with ha.connect(gpus=1):
        lazy = ha.iterate(STENCILS["heat"], U, U[0], **OPTIONS)
        assert "cuda back end" in ha.explain(lazy)
        np.testing.assert_array_equal(lazy, expected)
