import gc
import pickle
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
import runs
import scripts
import xarray as xr
from runs import SPEED, U, wave

import hpcarrays as ha


def jacobi(u):
    return 0.25 * (u[1, 0] + u[-1, 0] + u[0, 1] + u[0, -1])


def test_results_are_lazy_labelled_and_never_change():
    u = xr.DataArray(U.T.copy(), {"x": np.arange(38) / 2, "y": range(45)}, attrs={"units": "K"})
    speed = xr.DataArray(SPEED[0], {"x": u.x})
    simulation = ha.Simulation(wave, u, u, scale=0.25, speed=speed, dims=("y", "x"))
    wanted = [
        ha.iterate(wave, u, u, speed, 0.25, dims=("y", "x"), steps=n)[0].compute()
        for n in (0, 7, 9)
    ]
    u[:] = 0
    results = [simulation.run_to(n) for n in (0, 7, 9)]
    for result, step, field in zip(results, (0, 7, 9), wanted, strict=True):
        assert (list(result), result.attrs) == (["u", "old"], {"step": step})
        assert isinstance(result["u"].data, da.Array)
        xr.testing.assert_identical(result["u"], field.rename("u"))
    assert simulation.step == 9


def test_changing_a_computed_result_changes_nothing_else():
    simulation = runs.simulation(chunks=-1)
    result = simulation.run_to(5)
    result["u"].values[:] = 0
    result.compute()["old"].values[:] = 0
    runs.assert_at(result, 5)
    runs.assert_at(simulation.run_to(8), 8)


def first_calm_step(u, step, tol, every):
    for n in range(1, 100_000):
        old, u = u, step(u)
        if not n % every and not (np.abs(u.astype(float) - old) > tol).any():
            return n, u


@pytest.mark.slow
@pytest.mark.parametrize("chunks", [None, (9, 20)])
@pytest.mark.parametrize(("tol", "every"), [(1e-4, 100), (1e-4, 1), (3e-3, 7), (9, 5)])
def test_tol_stops_at_the_first_calm_check(tol, every, chunks):
    def step(u):
        new = u.copy()
        new[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        return new

    u = U.astype(float)
    last, wanted = first_calm_step(u, step, tol, every)
    simulation = ha.Simulation(jacobi, u, chunks=chunks)
    early = simulation.run_to(last - 1, tol, check_every=every)
    assert early.attrs == {"step": last - 1, "converged": 0}
    for _ in range(2):
        got = simulation.run_to(10**6, tol, check_every=every)
        assert got.attrs == {"step": last, "converged": 1}
    np.testing.assert_allclose(got["u"], wanted, rtol=1e-12)
    assert simulation.run_to(last + 3).attrs == {"step": last + 3}


def test_tol_follows_a_change_that_travels():
    u = np.zeros(3000, np.int8)
    u[:2] = -128, 127
    got = ha.Simulation(lambda u: u[-1], u, boundary=0, chunks=700).run_to(9999, 254.5)
    assert got.attrs["step"] == 3000
    got = ha.Simulation(lambda u: u[-1], u, boundary=0, chunks=700).run_to(9999, 0)
    assert got.attrs["step"] == 3100


def test_tol_leaves_out_nan_and_sees_every_field():
    def settle(a, b):
        return a[0], b[0] / 2

    a, b = np.array([np.nan, np.inf, 1]), np.array([np.nan, 0, 2.0**50])
    assert ha.Simulation(settle, a, b).run_to(99, 1, check_every=1).attrs["step"] == 50


def test_the_bar_is_shown_when_asked_for(capsys):
    runs.simulation().run_to(10)
    assert capsys.readouterr() == ("", "")
    runs.simulation().run_to(10, progress=True)
    assert capsys.readouterr().err.endswith("wave: 100%\n")


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda: runs.simulation().run_to(-1), ValueError, "step to run to"),
        (lambda: runs.simulation().run_to(1.5), (TypeError, ValueError), "step to run to"),
        (lambda: runs.simulation().run_to(2**63), ValueError, "limit"),
        (lambda: runs.simulation().run_to(9, -1), ValueError, "tol"),
        (lambda: runs.simulation().run_to(9, np.nan), ValueError, "tol"),
        (lambda: runs.simulation().run_to(9, "1"), TypeError, "tol"),
        (lambda: runs.simulation().run_to(9, 1, check_every=0), ValueError, "check_every"),
        (lambda: runs.simulation(checkpoint="c"), TypeError, r"Checkpoint\(path"),
        (lambda: runs.simulation(backend="fpga"), ValueError, "fpga"),
        (lambda: runs.simulation(chunks=1).run_to(1), ValueError, "1,710 blocks"),
        (lambda: ha.Simulation(jacobi, np.zeros((0, 3))), ValueError, "no cells"),
        (lambda: ha.Simulation(jacobi, da.zeros((10**6,) * 2)).run_to(1), MemoryError, "needs"),
        (lambda: ha.Checkpoint("c", every=0), ValueError, "every"),
        (lambda: ha.Checkpoint("s3://bucket/c"), ValueError, "on disk"),
        (lambda: ha.Checkpoint(Path("s3://bucket/c")), ValueError, "on disk"),
        (lambda: ha.Snapshots(None, 1), TypeError, "path"),
        (
            lambda: runs.simulation(
                checkpoint=ha.Checkpoint("c"), snapshots=ha.Snapshots("c/s", 1)
            ),
            ValueError,
            "apart",
        ),
    ],
)
def test_refusals(call, kind, words):
    with pytest.raises(kind, match=words) as raised:
        call()
    assert isinstance(raised.value, ha.HpcArraysError)


@pytest.mark.parametrize(("name", "words"), [("mpi", "mpiexec"), ("nccl", "CUDA"), ("ucx", "auto")])
def test_a_transport_that_cannot_be_had(client, name, words):
    with (
        dask.config.set({"hpcarrays.transport": name}),
        pytest.raises(ha.HpcArraysError, match=words),
    ):
        runs.simulation().run_to(1)


@pytest.mark.slow
def test_scheduler_tasks_do_not_grow_with_steps_or_runs(client):
    scheduler = client.cluster.scheduler

    def tasks_for(step):
        before = scheduler.n_tasks
        simulation.run_to(step)
        return scheduler.n_tasks - before

    simulation = runs.simulation()
    tasks_for(1)
    assert tasks_for(1_000) == tasks_for(100_000) < 10
    for step in range(100_001, 100_010):
        tasks_for(step)
    # Three fields and what is kept for the next run, in two blocks.
    scripts.wait_until(lambda: len(scheduler.tasks) == 8, 20)
    simulation = None
    gc.collect()
    scripts.wait_until(lambda: not scheduler.tasks, 20)


def test_results_stay_on_the_workers(client):
    u = da.random.default_rng(0).random((2000, 1000), chunks=500)
    result = ha.Simulation(jacobi, u).run_to(5)["u"].data
    assert len(pickle.dumps(result)) < 10_000
    homes = client.who_has(client.futures_of(result)).values()
    assert sorted(home for (home,) in homes) == sorted(client.nthreads())
    assert (result == ha.iterate(jacobi, u, steps=5)).all().compute()
