"""Many shots, on threads and on real workers: sharing them out, checkpoints and failures."""

import os
import shutil
import signal
from pathlib import Path

import dask
import pytest
import scripts
import waves
import xarray as xr
from distributed import Client, LocalCluster
from hpcarrays.solvers.acoustic import Ricker, Solver
from hpcarrays.solvers.acoustic.survey import forward

import hpcarrays as ha

VP = waves.rough((14, 17, 21))
SHOTS = [waves.scattered(VP, 3 + n, 1 + n % 2, seed=n) for n in range(5)]
SOLVER = Solver(Ricker(15), 0.2, sample=0.004, absorb=5, free_surface=True)
STORED = Path(__file__).with_name("stored")


@pytest.fixture(scope="module")
def wanted():
    with dask.config.set(scheduler="threads", num_workers=1):
        return SOLVER.forward(VP, SHOTS)


@pytest.fixture
def steps(monkeypatch):
    """The first step of each round in this process. Adding "stop", n ends a run after n more."""
    taken, advance = [], forward._ForwardShot._advance

    def counted(run, first, count):
        if "stop" in taken and len(taken) - taken.index("stop") - 2 >= taken[1]:
            taken.clear()
            raise InterruptedError
        taken.append(first)
        return advance(run, first, count)

    monkeypatch.setattr(forward._ForwardShot, "_advance", counted)
    return taken


@pytest.mark.slow
@pytest.mark.parametrize("chunks", [None, {"z": 7}, (5, 17, 9)])
def test_threads_give_the_same_bits(wanted, chunks):
    with dask.config.set(num_workers=3):
        xr.testing.assert_identical(SOLVER.forward(VP, SHOTS, chunks=chunks), wanted)


@pytest.mark.slow
@pytest.mark.parametrize(("lazy", "chunks"), [(False, None), (True, None), (True, 11)])
def test_workers_give_the_same_bits(client, wanted, lazy, chunks):
    found = SOLVER.forward(VP.chunk(6) if lazy else VP, SHOTS, chunks=chunks)
    xr.testing.assert_identical(found, wanted)


def blocks_run(client):
    """By worker, the shapes of the blocks that it runs from now on."""

    def watch(dask_worker):
        from hpcarrays.solvers.acoustic.survey import forward

        fill, dask_worker.seen = forward.fill, []
        forward.fill = lambda b, *args: (
            dask_worker.seen.append(b.box.shape),
            fill(b, *args),
        )

    client.run(watch)
    return lambda: sorted(client.run(lambda dask_worker: dask_worker.seen).values())


@pytest.mark.slow
def test_shots_are_spread_if_the_model_fits_and_split_if_not():
    small, large = waves.model((40, 40, 40)), waves.model((300, 300, 300)).chunk(100)
    large = large.copy(data=dask.array.full_like(large.data, 2000))
    shots, solver = [waves.scattered(small, seed=n) for n in range(2)], Solver(duration=0.01)
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set({f"distributed.worker.memory.{k}": False for k in ("pause", "terminate")}),
        LocalCluster(n_workers=2, threads_per_worker=1, memory_limit="700MB", **addresses) as two,
        Client(two) as client,
    ):
        seen = blocks_run(client)
        solver.forward(small, shots)
        assert seen() == [[(64, 64, 64)]] * 2
        found = solver.forward(large, shots)
        assert seen() == [[(64, 64, 64), (162, 324, 324), (162, 324, 324)]] * 2
        with pytest.raises(MemoryError, match="more workers"):
            Solver(duration=0.01, dtype="float64").forward(large, shots)
    xr.testing.assert_identical(found, solver.forward(large, shots))


@pytest.mark.slow
def test_over_mpi(tmp_path):
    source = """
        import waves, xarray as xr, hpcarrays as ha
        from hpcarrays.solvers import acoustic
        vp, solver = waves.rough((14, 17, 21)), acoustic.Solver(duration=0.2)
        shots = [waves.scattered(vp, seed=n) for n in range(4)]
        wanted = solver.forward(vp, shots)
        with ha.connect():
            for chunks in (None, {"y": 6}):
                checkpoint = ha.Checkpoint(f"c{bool(chunks)}", 50)
                found = solver.forward(vp, shots, chunks=chunks, checkpoint=checkpoint)
                xr.testing.assert_identical(found, wanted)
        print("the same")
    """
    assert scripts.run(tmp_path, source, ranks=3).splitlines()[1:] == ["the same"]


@pytest.mark.slow
@pytest.mark.parametrize(("before", "after"), [(None, 9), ({"x": 8}, None)])
def test_a_restart_keeps_finished_shots_and_goes_on_in_a_long_one(
    tmp_path, wanted, steps, before, after
):
    stores = {"checkpoint": ha.Checkpoint(tmp_path / "c", 25)}
    stores["snapshots"] = ha.Snapshots(tmp_path / "s", 50)
    with dask.config.set({"num_workers": 1, "hpcarrays.steps-per-exchange": 25}):
        # A shot has 7 rounds. This stops in the third shot, at step 75.
        steps += ["stop", 17 * (3 if before else 1)]
        with pytest.raises(InterruptedError):
            SOLVER.forward(VP, SHOTS, chunks=before, **stores)
        xr.testing.assert_identical(SOLVER.forward(VP, SHOTS, chunks=after, **stores), wanted)
        assert steps[0] == 75
        assert steps.count(0) == 2 * (12 if after else 1)
        steps.clear()
        xr.testing.assert_identical(SOLVER.forward(VP, SHOTS, **stores), wanted)
        assert not steps
    SOLVER.forward(VP, SHOTS, snapshots=ha.Snapshots(tmp_path / "once", 50))
    xr.testing.assert_identical(*(xr.open_zarr(tmp_path / name) for name in ("s", "once")))
    assert not xr.open_zarr(tmp_path / "s")["pressure"].isnull().any()


@pytest.mark.slow
@pytest.mark.parametrize("chunks", [None, {"y": 6}])
@pytest.mark.parametrize("kept", [False, True])
def test_a_killed_worker_changes_no_bit(own_client, tmp_path, wanted, chunks, kept):
    def doom(marker):
        from hpcarrays.solvers.acoustic.survey.forward import _ForwardShot

        advance = _ForwardShot._advance

        def deadly(run, first, count):
            if first >= 60 and not marker.exists():
                marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return advance(run, first, count)

        _ForwardShot._advance = deadly

    own_client.run(doom, tmp_path / "died", workers=[min(own_client.nthreads())])
    checkpoint = ha.Checkpoint(tmp_path / "c", 50) if kept else None
    found = SOLVER.forward(VP, SHOTS, chunks=chunks, checkpoint=checkpoint)
    assert (tmp_path / "died").exists()
    xr.testing.assert_identical(found, wanted)


@pytest.mark.slow
@pytest.mark.parametrize("where", ["threads", "workers"])
def test_a_signal_checkpoints_every_running_shot(tmp_path, where):
    source = """
        import contextlib, sys, waves, hpcarrays as ha
        from hpcarrays.solvers import acoustic
        if __name__ == "__main__":
            vp = waves.rough((30, 30, 30))
            shots = [waves.scattered(vp, 1, seed=n) for n in range(2)]
            stores = {"checkpoint": ha.Checkpoint("c"), "snapshots": ha.Snapshots("s", 10**7)}
            with ha.connect(workers=2) if sys.argv[1] == "workers" else contextlib.nullcontext():
                try:
                    acoustic.Solver(duration=5000, sample=0.01).forward(vp, shots, **stores)
                except ha.Interrupted as error:
                    print(error)
    """
    with scripts.Script(tmp_path, source, where, env={"DASK_NUM_WORKERS": "2"}) as script:
        script.until(lambda: len(list(tmp_path.glob("s/pressure/?.0.*"))) == 2)
        os.kill(script.process.pid, signal.SIGUSR1)
        assert script.end(90) == 0, script.output
    assert script.output.splitlines()[-1].startswith("SIGUSR1 stopped the run")
    assert len(list(tmp_path.glob("c/shot-?/step-*/even"))) == 2


@pytest.mark.parametrize(
    ("message", "vp", "shots", "solver"),
    [
        ("other values in the input vp", VP.where(VP > 2001, 2002), SHOTS, SOLVER),
        ("other values in the input source", VP, [SHOTS[2]], SOLVER),
        ("absorb = 5, and here it is 12", VP, SHOTS, Solver(Ricker(15), 0.2, free_surface=True)),
        ("wavelet = ", VP, SHOTS, Solver(Ricker(9), 0.2, 0.004, absorb=5, free_surface=True)),
    ],
)
def test_stores_of_another_survey_are_refused(tmp_path, steps, message, vp, shots, solver):
    checkpoint, snapshots = ha.Checkpoint(tmp_path / "c"), ha.Snapshots(tmp_path / "s", 100)
    SOLVER.forward(VP, SHOTS[:1], checkpoint=checkpoint, snapshots=snapshots)
    steps.clear()
    with pytest.raises(ValueError, match=message):
        solver.forward(vp, shots, checkpoint=checkpoint)
    with pytest.raises(ValueError, match="another model, other shots"):
        solver.forward(vp, shots[:1], snapshots=snapshots)
    with pytest.raises(FileExistsError, match="not a checkpoint of shots"):
        SOLVER.forward(VP, SHOTS, checkpoint=ha.Checkpoint(snapshots.path))
    with pytest.raises(FileExistsError, match="not a store of wavefields"):
        SOLVER.forward(VP, SHOTS, snapshots=ha.Snapshots(checkpoint.path, 100))
    assert not steps


@pytest.mark.parametrize("array", ["traces", "even", "zeta_2_1"])
def test_a_damaged_checkpoint_is_refused(tmp_path, steps, array):
    checkpoint = ha.Checkpoint(tmp_path, 64)
    steps += ["stop", 1]
    with pytest.raises(InterruptedError), dask.config.set({"hpcarrays.steps-per-exchange": 64}):
        SOLVER.forward(VP, SHOTS[0], checkpoint=checkpoint)
    shutil.rmtree(next(tmp_path.glob(f"shot-0/step-64-*/{array}/c")))
    with pytest.raises(OSError, match=f"damaged: {array} is not what was written"):
        SOLVER.forward(VP, SHOTS[0], checkpoint=checkpoint)
