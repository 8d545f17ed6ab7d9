"""Every solver command takes the same cluster options, and gives what it gives without them."""

import numpy as np
import pytest
import scripts
import waves
import xarray as xr

pytestmark = pytest.mark.slow

COMMANDS = {
    "stencil": ["stencil", "heat", "-i", "u.npy", "-n", 20, "--chunks", 20],
    "resident": ["stencil", "heat", "-i", "vp.nc", "-n", 20, "--snapshots", "{}.zarr"],
    "poisson": ["poisson", "-n", 40, "--chunks", "21,41"],
    "wave": ["wave", "vp.nc", "--source", "x=100:300:100,z=20", "--checkpoint", "{}.ckpt"],
}


@pytest.fixture(autouse=True)
def inputs(tmp_path):
    np.save(tmp_path / "u.npy", np.random.default_rng(0).random((40, 50)))
    waves.rough((30, 40)).to_dataset(name="vp").to_netcdf(tmp_path / "vp.nc")


def words(name, stem):
    return [
        *(str(word).format(stem) for word in COMMANDS[name]),
        "-o",
        f"{stem}.nc",
        "--plot",
        f"{stem}.png",
    ]


def assert_as_alone(command, folder, name, output):
    command(*words(name, "alone"))
    xr.testing.assert_identical(*(xr.load_dataset(folder / n) for n in ("shared.nc", "alone.nc")))
    assert output.count("Dashboard: ") == output.count("Wrote ") == 1
    assert "no back end" not in output


@pytest.mark.parametrize("name", COMMANDS)
def test_at_an_address(command, cluster, tmp_path, name):
    done = command(*words(name, "shared"), "--address", cluster.scheduler_address, "--workers", 2)
    assert_as_alone(command, tmp_path, name, done.stdout + done.stderr)


def test_on_local_workers(command, tmp_path):
    done = command(*words("stencil", "shared"), "--workers", 2, "--threads", 1, "--gpus", 0)
    assert_as_alone(command, tmp_path, "stencil", done.stdout + done.stderr)


MAIN = "from hpcarrays.cli.main import main\nmain()"


def test_under_mpiexec(command, tmp_path):
    output = scripts.run(tmp_path, MAIN, *words("wave", "shared"), ranks=2)
    assert_as_alone(command, tmp_path, "wave", output)


def test_under_mpiexec_a_refusal_comes_once(tmp_path):
    output = scripts.run(tmp_path, MAIN, "poisson", "missing.nc", ranks=2, ok=False)
    assert output.count("Error: There is no file") == 1
    assert "Traceback" not in output


def test_one_task_needs_no_mpi(tmp_path):
    source = f"import sys\nsys.modules['mpi4py'] = None\n{MAIN}"
    output = scripts.run(tmp_path, source, "stencil", "--shape", 20, env={"PMI_SIZE": "1"})
    assert "cpu back end" in output
