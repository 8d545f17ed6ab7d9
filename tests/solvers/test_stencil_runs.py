"""`hpcarrays stencil` with a tolerance, a checkpoint or snapshots."""

import signal
import sys
import warnings

import numpy as np
import oracle
import pytest
import runs
import scripts
import xarray as xr
from hpcarrays.solvers.catalog import STENCILS

import hpcarrays as ha
from hpcarrays.cli.main import main

U = np.random.default_rng(0).random((12, 16))
FIELD = xr.DataArray(U, {"lat": np.arange(12) / 2}, ("lat", "lon"), "sst", {"units": "K"})
JACOBI = "stencil", "2d4", "-i", "in.nc"
WAVE = """
def wave(now, before, courant):
    curve = now[1, 0] + now[-1, 0] + now[0, 1] + now[0, -1] - 4 * now[0, 0]
    return 2 * now[0, 0] - before[0, 0] + courant * curve, now[0, 0]
"""


@pytest.fixture(autouse=True)
def source(tmp_path):
    FIELD.to_dataset().assign_attrs(title="A sea").to_netcdf(tmp_path / "in.nc")


def after(steps):
    def jacobi(u):
        return 0.25 * (u[1, 0] + u[-1, 0] + u[0, 1] + u[0, -1])

    return oracle.run(jacobi, [U], [], [(1, 1)] * 2, [[("fixed", "fixed")] * 2], steps)[0]


def assert_after(values, steps):
    np.testing.assert_allclose(values, after(steps), rtol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "every"), [((), 100), (("--check-every", 7), 7)])
def test_tol_stops_at_the_first_calm_check(command, tmp_path, flags, every):
    last = next(n for n in range(every, 999, every) if abs(after(n) - after(n - 1)).max() <= 1e-4)
    done = command(*JACOBI, "--tol", 1e-4, *flags, "-o", "out.nc")
    assert f"Converged to 0.0001 at step {last}\n2d4: {last} steps" in done.stdout
    assert_after(xr.load_dataset(tmp_path / "out.nc").sst, last)


@pytest.mark.slow
def test_a_tol_that_is_not_met_fails(command, tmp_path):
    done = command(*JACOBI, "--tol", 0, "-n", 130, "-o", "out.nc", ok=False)
    assert "Not converged to 0 at step 130" in done.stdout
    assert_after(xr.load_dataset(tmp_path / "out.nc").sst, 130)
    assert xr.load_dataset(tmp_path / "out.nc").attrs == {"title": "A sea", "converged": 0}
    command("stencil", "2d4", "-i", "out.nc", "-o", "on.nc")
    assert "converged" not in xr.load_dataset(tmp_path / "on.nc").attrs


@pytest.mark.slow
def test_lost_cells_are_counted_and_never_converge(command, tmp_path):
    unstable = "stencil", "heat", "-i", "in.nc", "--set", "dt=0.5", "-n", 2000
    done = command(*unstable, "--tol", 1e-3, "-o", "out.nc", ok=False)
    assert "By step 700, 140 cells of u" in done.stderr
    assert not (tmp_path / "out.nc").exists()
    for flags in ((), ("--checkpoint", "c", "-o", "a.zarr"), ("-o", "in.nc", "--overwrite")):
        assert "140 cells of sst that were finite" in command(*unstable, *flags).stderr
    assert "finite" not in command(*unstable, "-o", "b.nc").stderr


@pytest.mark.slow
def test_an_argument_has_its_own_boundary(command, tmp_path):
    (tmp_path / "mine.py").write_text("def slope(u, v): return v[1, 1] - v[0, 0]")
    slope = "stencil", "mine.py", "-i", "in.nc", "--set", "v=sst", "-n", 1, "-b", 0, "-o", "a.nc"
    assert "Pass -b v:RULE with a number" in command(*slope, ok=False).stderr
    command(*slope, "-b", "v:lat=5", "-b", "v:lon=periodic")
    wanted = FIELD.roll(lon=-1).shift(lat=-1, fill_value=5) - FIELD
    np.testing.assert_array_equal(xr.load_dataset(tmp_path / "a.nc").sst, wanted)


@pytest.mark.slow
def test_a_run_in_two_parts_writes_what_a_lazy_run_does(command, tmp_path):
    (tmp_path / "mine.py").write_text(WAVE)
    wave = "stencil", "mine.py", "-i", "in.nc", "--set", "before=sst", "--set", "courant=0.25"
    wave += "-b", "lon=periodic", "--dtype", "float32"
    command(*wave, "-n", 50, "-o", "lazy.nc")
    assert "Going on" not in command(*wave, "-n", 23, "--checkpoint", "c").stdout
    done = command(
        *wave, "-n", 50, "--checkpoint", "c", "--chunks", 5, "-o", "a.nc", "--plot", "a.png"
    )
    assert done.stdout.startswith("Going on from step 23 of c\n")
    assert done.stdout.endswith("Wrote a.nc, a.png, c\n")
    assert "100%" in done.stderr
    assert "from step 50" in command(*wave, "-n", 50, "--checkpoint", "c", "-o", "b.nc").stdout
    for name in ("a.nc", "b.nc"):
        xr.testing.assert_identical(*(xr.load_dataset(tmp_path / n) for n in (name, "lazy.nc")))


@pytest.mark.slow
def test_a_generated_grid_resumes_in_other_chunks(command, tmp_path):
    life = "stencil", "life", "--shape", "40"
    command(*life, "-n", 30, "-o", "lazy.nc")
    command(*life, "-n", 11, "--checkpoint", "c", "--chunks", 17)
    assert "from step 11" in command(*life, "-n", 30, "--checkpoint", "c", "-o", "a.nc").stdout
    xr.testing.assert_identical(*(xr.load_dataset(tmp_path / n) for n in ("a.nc", "lazy.nc")))


@pytest.mark.slow
def test_a_script_goes_on_from_the_commands_checkpoint(command, tmp_path):
    command(*JACOBI, "-n", 20, "--checkpoint", "c")
    simulation = ha.Simulation(STENCILS["2d4"], U, checkpoint=ha.Checkpoint(tmp_path / "c"))
    assert simulation.step == 20
    assert_after(simulation.run_to(25)["u"], 25)


@pytest.mark.slow
def test_snapshots_keep_the_inputs_labels_and_grow(command, tmp_path):
    stores = "--snapshots", "s.zarr", "--checkpoint", "c"
    command(*JACOBI, "-n", 20, *stores)
    command(*JACOBI, "-n", 50, *stores, "--snapshot-every", 15)
    stored = xr.open_zarr(tmp_path / "s.zarr").sst
    assert stored["step"].values.tolist() == [*range(0, 21, 2), 30, 45]
    xr.testing.assert_identical(stored.sel(step=0, drop=True), FIELD)
    for step in (2, 20, 45):
        assert_after(stored.sel(step=step), step)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGKILL])
def test_a_run_that_is_stopped_goes_on(command, tmp_path, number):
    args = *JACOBI, "--checkpoint", "c", "-o", "out.nc"
    source = "from hpcarrays.cli.main import main\nmain()"
    with scripts.Script(tmp_path, source, *args, "-n", 10**12, "--checkpoint-every", 70) as script:
        script.until(lambda: runs.saved_step(tmp_path / "c"))
        script.process.send_signal(number)
        assert script.end(60)
    step = runs.saved_step(tmp_path / "c")
    if number == signal.SIGKILL:
        assert not step % 70
    else:
        (line,) = script.output.splitlines()
        assert line.startswith(f"Error: {number.name} stopped the run")
        assert f"is at step {step:,}" in line
    assert f"from step {step:,}" in command(*args, "-n", step + 3).stdout
    assert_after(xr.load_dataset(tmp_path / "out.nc").sst, step + 3)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--tol", "-1"], "0 or more, not -1"),
        (["--tol", "nan"], "0 or more, not nan"),
        (["--check-every", "5"], "goes with --tol"),
        (["--tol", "1", "--check-every", "0"], "1 or more"),
        (["--checkpoint-every", "5"], "goes with --checkpoint PATH"),
        (["--snapshot-every", "5"], "goes with --snapshots PATH"),
        (["--checkpoint", "new", "--checkpoint-every", "0"], "1 or more"),
        (["--snapshots", "new", "--snapshot-every", "-3"], "1 or more"),
        (["--checkpoint", "new", "-n", "-1"], "0 or more"),
        (["--checkpoint", "new", "--snapshots", "new/s"], "folders apart"),
        (["--snapshots", "new.zarr", "-o", "new.zarr"], "overlap"),
        (["--checkpoint", "."], "overlap"),
        (["--checkpoint", "s3://bucket/c"], "on disk"),
        (["--checkpoint", "notes"], "not a checkpoint"),
        (["--checkpoint", "s"], "not a checkpoint"),
        (["--snapshots", "notes", "--overwrite"], "not a whole store"),
        (["--snapshots", "c"], "not a whole store"),
        (["--checkpoint", "notes/mine.txt/c"], "not a checkpoint"),
        (["--snapshots", "notes/mine.txt/s"], "could not be written"),
        (["--checkpoint", "c", "-n", "9"], "at step 10"),
        (["--checkpoint", "c", "-b", "periodic", "--overwrite"], "made with the boundary"),
        (["--snapshots", "s", "--dtype", "float32"], "float64"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(tmp_path, monkeypatch, args, message):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "mine.txt").write_text("mine")
    monkeypatch.chdir(tmp_path)
    stores = {"checkpoint": ha.Checkpoint("c"), "snapshots": ha.Snapshots("s", 5)}
    ha.Simulation(STENCILS["2d4"], U, backend="numpy", **stores).run_to(10)
    before = sorted(tmp_path.rglob("*")), runs.contents(tmp_path)
    monkeypatch.setattr(sys, "argv", ["hpcarrays", *JACOBI, "--backend", "numpy", *args])
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)
    with pytest.raises(SystemExit) as caught:
        main()
    assert message in caught.value.code
    assert (sorted(tmp_path.rglob("*")), runs.contents(tmp_path)) == before
