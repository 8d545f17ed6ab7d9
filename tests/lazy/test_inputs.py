"""A result is of the values that its inputs had at the call."""

import dask
import dask.array as da
import numpy as np
import pint
import pytest
import xarray as xr
import zarr

import hpcarrays as ha
from hpcarrays.lazy.held_inputs import LARGEST_COPY


def same(u):
    return u[0]


CALLS = {
    "iterate": lambda a: ha.iterate(same, a, backend="numpy"),
    "no step": lambda a: ha.iterate(same, a, steps=0),
    "read only": lambda a: ha.iterate(lambda u, v: v[0], np.zeros(a.shape), a, backend="numpy"),
    "labelled": lambda a: ha.iterate(same, xr.DataArray(a), backend="numpy").data,
    "map_overlap": lambda a: ha.map_overlap(np.positive, a, depth=1),
    "depth 0": lambda a: ha.map_overlap(np.positive, a, depth=0),
    "steps": lambda a: ha.map_overlap(np.positive, a, depth=1, boundary=0, steps=2),
    "parallel_for": lambda a: ha.parallel_for(np.positive, (a, ha.access.OneToOne())),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("kind", [np.asarray, lambda a: da.from_array(a, 3)])
def test_a_buffer_that_is_filled_again(call, kind):
    buffer, results = kind(np.zeros(6)), []
    for value in (1, 2, 3):
        buffer[:] = value
        results.append(call(buffer))
    assert [result.tolist() for result in dask.compute(*results)] == [[n] * 6 for n in (1, 2, 3)]


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("order", "CF")
def test_a_large_buffer_that_has_changed_is_an_error(call, order):
    buffer = np.zeros((1000, LARGEST_COPY // 8000 + 1), order=order)
    buffer[7, 9] = 1
    result = call(buffer)
    assert result.sum().compute() == 1
    buffer[7, 9], buffer[-1, -1] = 0, 1
    with pytest.raises(ValueError, match="input has changed"):
        result.compute()


def test_a_simulation_has_the_values_at_its_call(tmp_path):
    def simulation(u, v):
        checkpoint = ha.Checkpoint(tmp_path / "run")
        return ha.Simulation(lambda u, v: u[0] + v[0], u, v, checkpoint=checkpoint)

    base, lazy = np.ones(1), da.ones(4, chunks=2)
    first = simulation(np.broadcast_to(base, 4), lazy)
    base[:], lazy[:] = 50, 70
    assert first.run_to(2)["u"].values.tolist() == [3] * 4
    assert simulation(np.ones(4), np.ones(4)).run_to(3)["u"].values.tolist() == [4] * 4


def test_a_file_that_has_changed_is_not_stored_as_the_old_one(tmp_path):
    stored = zarr.create_array(tmp_path / "u.zarr", data=np.ones(4))
    simulation = ha.Simulation(same, stored, checkpoint=ha.Checkpoint(tmp_path / "run"))
    stored[:] = 2
    with pytest.raises(ValueError, match="input u has changed"):
        simulation.run_to(1)
    stored[:] = 1
    assert simulation.run_to(1)["u"].values.tolist() == [1] * 4


@pytest.mark.parametrize("options", [{"steps": 5}, {"border_first": True}])
@pytest.mark.parametrize("boundary", [None, {0: "periodic"}])
def test_a_local_function_needs_a_stated_boundary(options, boundary):
    with pytest.raises(ValueError, match="need a boundary along axis"):
        ha.map_overlap(np.positive, np.ones((4, 4)), depth=1, boundary=boundary, **options)


@pytest.mark.parametrize("boundary", [None, {0: "periodic"}])
def test_an_array_in_memory_gives_one_result_on_any_number_of_cores(boundary):
    def spread(block):
        return np.roll(block, 1, 0) - block.mean(1, keepdims=True)

    u = np.random.default_rng(0).random((12, 40))
    for cores in (1, 2, 6):
        with dask.config.set(num_workers=cores):
            got = ha.map_overlap(spread, u, depth={0: 1}, boundary=boundary).compute()
        np.testing.assert_allclose(got, spread(u))


@pytest.mark.parametrize("boundary", ["none", "periodic", "reflect", 0])
def test_quantities_keep_their_units_as_in_dask(boundary):
    def add(a, b):
        return a + np.roll(b, (1, -2), (0, 1))

    units, values = pint.UnitRegistry(), np.random.default_rng(0).random((2, 7, 9))
    metres, kilometres = (
        da.from_array(units.Quantity(each, unit), (4, 3), asarray=False)
        for each, unit in zip(values, ("m", "km"), strict=True)
    )
    options = {"depth": 2, "boundary": boundary}
    wanted = da.map_overlap(add, metres, kilometres, **options).compute()
    for local in ({}, {"border_first": True}):
        got = ha.map_overlap(add, metres, kilometres, **options, **local).compute()
        assert got.units == units.m
        np.testing.assert_array_equal(got.magnitude, wanted.magnitude)
