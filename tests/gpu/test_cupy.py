"""CuPy arrays, in one process."""

import dask
import dask.array as da
import numpy as np
import poisson_cases
import pytest
import waves
from devices import cupy_or_skip
from hpcarrays.solvers import poisson
from hpcarrays.solvers.catalog import STENCILS

import hpcarrays as ha
from hpcarrays import access, schedule

pytestmark = pytest.mark.cuda

U = np.random.default_rng(0).random((60, 517), dtype=np.float32)
OPTIONS = {"steps": 50, "boundary": {0: "periodic", 1: ("nearest", 1.0)}}


def test_cupy_in_gives_cupy_out(cupy):
    expected = ha.iterate(STENCILS["heat"], U, U[0], **OPTIONS).compute()
    for given in (cupy.asarray(U), cupy.asarray(U.T).T, da.from_array(cupy.asarray(U), (34, 300))):
        got = ha.iterate(STENCILS["heat"], given, U[0], **OPTIONS).compute()
        assert isinstance(got, cupy.ndarray)
        np.testing.assert_allclose(got.get(), expected, rtol=1e-5)
    with pytest.raises(TypeError, match="cannot read CuPy"):
        ha.iterate(STENCILS["heat"], given, backend="cpu")


@pytest.mark.parametrize("chunks", [-1, (34, 300)])
@pytest.mark.parametrize("options", [{}, {"steps": 3, "border_first": True}])
def test_map_overlap_keeps_the_array_type(cupy, options, chunks):
    def run(array):
        lazy = da.from_array(array, chunks)
        return ha.map_overlap(
            lambda b: np.roll(b, 1, (0, 1)), lazy, depth=1, boundary=(2, "mirror"), **options
        )

    got = run(cupy.asarray(U)).compute()
    assert (type(got), got.dtype) == (cupy.ndarray, np.float32)
    np.testing.assert_array_equal(got.get(), run(U))


@pytest.mark.parametrize("chunks", [-1, (34, 300)])
@pytest.mark.parametrize("boundary", ["periodic", "reflect", 0.5])
def test_optimize_keeps_dasks_values_and_the_array_type(cupy, boundary, chunks):
    def loop(array):
        lazy = da.from_array(array, chunks)
        for _ in range(3):
            lazy = lazy.map_overlap(lambda b: np.roll(b, 1, (0, 1)), depth=1, boundary=boundary)
        return lazy

    plain = loop(cupy.asarray(U))
    optimized = ha.optimize(plain)
    assert len(optimized.dask) < len(plain.dask)
    got = optimized.compute()
    assert isinstance(got, cupy.ndarray)
    np.testing.assert_array_equal(got.get(), loop(U))


@pytest.mark.parametrize("chunks", [None, (34, 300)])
def test_a_simulation_of_cupy_in_gives_cupy_out(cupy, chunks):
    expected = ha.iterate(STENCILS["heat"], U, U[0], backend="cuda", **OPTIONS).compute()
    for given in (cupy.asarray(U), cupy.asarray(U.T).T, da.from_array(cupy.asarray(U), (34, 300))):
        simulation = ha.Simulation(
            STENCILS["heat"], given, U[0], boundary=OPTIONS["boundary"], chunks=chunks
        )
        start, _, end = (simulation.run_to(step)["u"].data for step in (0, 13, OPTIONS["steps"]))
        got = end.compute()
        assert isinstance(got, cupy.ndarray)
        np.testing.assert_array_equal(got.get(), expected)
        np.testing.assert_array_equal(start.compute().get(), U)


@pytest.mark.parametrize("chunks", [None, (34, 300)])
def test_cupy_resumes_a_checkpoint_that_numpy_began(cupy, chunks, tmp_path):
    def simulation(u):
        options = {"boundary": OPTIONS["boundary"], "checkpoint": ha.Checkpoint(tmp_path / "c")}
        return ha.Simulation(STENCILS["heat"], u, U[0], backend="cuda", chunks=chunks, **options)

    simulation(U).run_to(13)
    resumed = simulation(cupy.asarray(U))
    assert resumed.step == 13
    expected = ha.iterate(STENCILS["heat"], U, U[0], backend="cuda", **OPTIONS).compute()
    got = resumed.run_to(OPTIONS["steps"])["u"].data.compute()
    np.testing.assert_array_equal(got.get(), expected)


@pytest.mark.parametrize("chunks", [None, (34, 300)])
def test_a_block_program_gets_and_gives_cupy(cupy, chunks):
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


def test_a_block_program_on_a_stream_of_its_own(cupy):
    def shift(block, u):
        stream = cupy.cuda.Stream(non_blocking=True)
        stream.wait_event(cupy.cuda.get_current_stream().record())
        with stream:
            u[block.own] = u[:-2].copy()
            block.start_exchange(u)
            block.finish_exchange()
            u[block.own] = u[:-2].copy()
        stream.synchronize()
        return u

    got = ha.run_blocks(shift, cupy.asarray(U[0]), boundary="periodic", chunks=300)
    np.testing.assert_array_equal(got.compute().get(), np.roll(U[0], 2))


@pytest.mark.parametrize("chunks", [None, 25])
def test_parallel_for_keeps_the_array_type(cupy, chunks):
    inputs = (cupy.asarray(U), access.OneToOne()), (cupy.asarray(U[::-1]), access.OneToOne())
    got = ha.parallel_for(np.subtract, *inputs, chunks=chunks).compute()
    assert isinstance(got, cupy.ndarray)
    np.testing.assert_array_equal(got.get(), U - U[::-1])


@pytest.mark.parametrize("on_gpu", [False, True])
def test_a_schedule_shares_the_rows_between_two_gpus(on_gpu):
    def stamp(a):
        assert a.device.id == cupy.cuda.Device().id
        return a + np.float32(a.device.id)

    cupy = cupy_or_skip(gpus=2)
    given = -cupy.asarray(-U) if on_gpu else U  # It is still in the making.
    options = {"schedule": schedule.Static([1, 2]), "devices": ["cuda:0", "cuda:1"]}
    got = ha.parallel_for(stamp, (given, access.OneToOne()), **options)
    np.testing.assert_array_equal(got, U + (np.arange(60) >= 20)[:, None].astype("f4"))


def test_a_chunk_on_another_gpu_is_refused():
    def to_second(chunk):
        with cupy.cuda.Device(1):
            return cupy.asarray(chunk, blocking=True)

    cupy = cupy_or_skip(gpus=2)
    there = da.from_array(U).map_blocks(to_second, meta=cupy.empty((0, 0), "f4"))
    with pytest.raises(ha.HpcArraysError, match="on GPU 1"):
        ha.iterate(STENCILS["2d4"], there).compute()


@pytest.mark.parametrize("chunks", [None, (20, 33)])
def test_poisson_of_cupy_in_gives_cupy_out(cupy, chunks):
    f = poisson_cases.noise(40, 33)
    u = poisson.solve(f.copy(data=cupy.asarray(f.values)), rtol=1e-11, chunks=chunks)["u"].data
    (u,) = dask.compute(u)
    assert isinstance(u, cupy.ndarray)
    np.testing.assert_allclose(u.get().ravel(), poisson_cases.system(f).solve(), atol=1e-11)


def test_a_shot_takes_a_model_of_cupys(cupy):
    vp = waves.rough((30, 40))
    shot = waves.scattered(vp)
    found = waves.traces(vp.copy(data=cupy.asarray(vp.values)), shot, duration=0.1)
    np.testing.assert_array_equal(found, waves.traces(vp, shot, duration=0.1, backend="cuda"))
