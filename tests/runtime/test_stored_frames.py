"""A stored run that began with one frame for all fields goes on with it.

`stored/format-1-frames` is of `simulation(folder, V).run_to(3)`, from when a field that is only
read took "nearest" in place of a number.
"""

import shutil
from pathlib import Path

import numpy as np
import oracle
import pytest
import xarray as xr

import hpcarrays as ha

U, T, V = np.arange(6.0) ** 2, np.zeros(6), np.arange(6.0)


def clocked(u, t, v):
    return np.sum([u[-1], u[1]]) / 2 + v[1], t[0] + 1


def simulation(folder, v):
    return ha.Simulation(
        clocked,
        *(U, T, v),
        boundary={0: ("fixed", 0)},
        checkpoint=ha.Checkpoint(folder / "checkpoint"),
        snapshots=ha.Snapshots(folder / "snapshots", every=2),
    )


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(Path(__file__).with_name("stored") / "format-1-frames", tmp_path / "a")


def test_it_goes_on_as_it_began(folder, caplog):
    def plainly(u, t, v):
        return (u[-1] + u[1]) / 2 + v[1], t[0] + 1

    for first, last in ((3, 5), (5, 6)):
        resumed = simulation(folder, ha.Field(V, boundary="nearest"))
        assert resumed.step == first
        result = resumed.run_to(last)
    assert "one frame" in caplog.text
    wanted = oracle.run(plainly, [U, T, V], [], [(1, 1)], [[(ha.Fixed(1), 0)]] * 2, 6)
    for got in (result, xr.open_zarr(folder / "snapshots").sel(step=6)):
        np.testing.assert_array_equal([got["u"], got["t"]], wanted)


def test_another_rule_for_a_field_that_is_only_read_is_another_simulation(folder):
    with pytest.raises(ValueError, match="made with the boundary"):
        simulation(folder, ha.Field(V, boundary=0))
    simulation(folder / "new", ha.Field(V, boundary=0)).run_to(1)
    with pytest.raises(ValueError, match="fields that are only read"):
        simulation(folder / "new", ha.Field(V, boundary=1))
