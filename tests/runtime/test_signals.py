"""Signals to a real script, on threads and on workers that it started."""

import os
import signal

import pytest
import runs
import scripts
import xarray as xr

import hpcarrays as ha

SOURCE = """
    import contextlib, signal, sys, runs, hpcarrays as ha
    if __name__ == "__main__":
        with ha.connect(workers=2) if sys.argv[1] == "workers" else contextlib.nullcontext():
            stores = {"checkpoint": ha.Checkpoint("c"), "snapshots": ha.Snapshots("s", 10**12)}
            sim = runs.simulation(chunks=(23, 38), **stores)
            try:
                sim.run_to(10**12)
            except (ha.Interrupted, KeyboardInterrupt) as error:
                print(repr(error))
            assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
            print("stopped at", sim.step)
            runs.assert_at(sim.run_to(sim.step + 10), sim.step)
"""


def disturb(folder, where, send):
    with scripts.Script(folder, SOURCE, where) as script:
        script.until(lambda: (folder / "s").exists() and xr.open_zarr(folder / "s").sizes["step"])
        send(script.process.pid)
        assert script.end(90) == 0, script.output
        scripts.wait_until(lambda: not script.family(), 30)
    assert "Traceback" not in script.output
    return script.output


@pytest.mark.slow
@pytest.mark.parametrize(
    ("where", "number", "send"),
    [
        ("threads", signal.SIGTERM, os.kill),
        ("threads", signal.SIGUSR1, os.kill),
        ("workers", signal.SIGUSR1, os.kill),
        ("workers", signal.SIGTERM, os.killpg),
    ],
)
def test_a_signal_writes_a_checkpoint_and_stops(tmp_path, where, number, send):
    output = disturb(tmp_path, where, lambda pid: send(pid, number))
    step = runs.saved_step(tmp_path / "c") - 10
    assert f"Interrupted('{number.name} stopped the run" in output
    assert f"is at step {step:,}" in output
    assert f"stopped at {step}\n" in output
    assert step


@pytest.mark.slow
@pytest.mark.parametrize("where", ["threads", "workers"])
def test_ctrl_c_leaves_the_workers_usable(tmp_path, where):
    output = disturb(tmp_path, where, lambda pid: os.killpg(pid, signal.SIGINT))
    assert output.splitlines()[where == "workers" :] == ["KeyboardInterrupt()", "stopped at 0"]


def test_interrupted_is_a_refusal():
    assert issubclass(ha.Interrupted, ha.HpcArraysError)
