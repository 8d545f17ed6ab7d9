"""What a stencil's function means is what it would compute on NumPy's numbers, at each call."""

import itertools
import random
import time

import dask.array as da
import numpy as np
import pint
import pytest
import xarray as xr

import hpcarrays as ha

BOX = list(itertools.product((-1, 0, 1), repeat=2))
WEIGHTS = np.arange(9) - 2
UNITS = pint.UnitRegistry()
GAIN = 1.0
RNG = np.random.default_rng(0)


@pytest.mark.parametrize("backend", ["cpu", "numpy"])
@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32", "uint64"])
def test_cells_in_an_array_are_widened_as_numpy_does(dtype, backend):
    functions = [
        np.mean,
        np.sum,
        np.add.reduce,
        lambda cells: np.sum([np.isfinite(cell) for cell in cells]),
        lambda cells: np.mean([cell > 110 for cell in cells]),
        lambda cells: np.prod(cells[:4]),
        lambda cells: np.cumsum(cells)[5],
        lambda cells: np.average(cells, weights=WEIGHTS),
        lambda cells: np.dot(WEIGHTS + 2, cells),
        lambda cells: (np.reshape(cells, (3, 3)) * np.eye(3, dtype=int)).sum(),
    ][: 7 if dtype == "uint64" else None]
    image = np.random.default_rng(0).integers(100, 127, (3, 3)).astype(dtype)

    def stencil(out, u, which):
        results = [function([u[cell] for cell in BOX]) for function in functions]
        return np.select([which == n for n in range(len(results))], results)

    for n, function in enumerate(functions):
        got = ha.iterate(stencil, np.zeros((3, 3)), image, n, backend=backend).compute()[1, 1]
        assert got == pytest.approx(function(list(image.flat)), rel=1e-15)


def test_pythons_sum_still_wraps_as_it_does_on_numpys_numbers():
    got = ha.iterate(lambda u: sum([u[0], u[0]]) // 2, np.full(3, 200, np.uint8)).compute()
    assert got.tolist() == [72] * 3


def test_globals_and_closures_are_read_at_each_call(monkeypatch):
    shift, table = 0, [10.0]

    @ha.stencil
    def step(u):
        return GAIN * u[shift] + table[0]

    u, options = np.arange(3.0), {"boundary": "periodic", "backend": "numpy"}
    first = ha.iterate(step, u, **options)
    simulation = ha.Simulation(step, u, **options)
    monkeypatch.setitem(globals(), "GAIN", 2.0)
    shift, table[0] = 1, 20.0
    assert step.reach == ((0, 1),)
    assert ha.iterate(step, u, **options).compute().tolist() == [22, 24, 20]
    assert ha.Simulation(step, u, **options).run_to(1)["u"].values.tolist() == [22, 24, 20]
    assert first.compute().tolist() == simulation.run_to(1)["u"].values.tolist() == [10, 11, 12]


@pytest.mark.parametrize(
    "function",
    [
        lambda u: u[0] + np.random.normal(),
        lambda u: u[0] + np.random.default_rng().normal(),
        lambda u: u[0] + time.perf_counter_ns(),
        # These nearly always come out the same.
        lambda u: u[0] + (np.random.rand() < 1e-9),
        lambda u: u[0] + (random.random() < 1e-9),
        lambda u: u[0] + (RNG.random() < 1e-9),
    ],
)
def test_random_numbers_are_refused(function):
    with pytest.raises(ValueError, match=r"random number.*as a field"):
        ha.iterate(function, np.zeros(3))


@pytest.mark.parametrize(
    "value",
    [
        2 * UNITS.km,
        np.ones(3) * UNITS.km,
        xr.DataArray(np.ones(3) * UNITS.km),
        da.from_array(np.ones(3) * UNITS.km, asarray=False),
    ],
)
def test_units_are_not_dropped(value):
    with pytest.raises(TypeError, match="v has units"):
        ha.iterate(lambda u, v: u[0] + v[0], np.zeros(3), value)


def test_units_are_not_dropped_from_a_scalar_or_a_global():
    length = 2 * UNITS.km
    with pytest.raises(TypeError, match="dx has units"):
        ha.iterate(lambda u, dx: u[0] / dx, np.zeros(3), length)
    with pytest.raises(TypeError, match="Quantity"):
        ha.iterate(lambda u: u[0] / length, np.zeros(3))
