"""A program in `iterate`."""

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from program_cases import (
    assert_as_the_loop,
    assert_same_bits,
    heat,
    heat_args,
    maxwell,
    maxwell_args,
    mixed,
    mixed_args,
)

import hpcarrays as ha


@ha.program
def rolled(q, t, mask, rows, wind, *, step):
    q[0] = np.where(mask, np.roll(q[0], 1, axis=0), np.roll(q[1], -1, axis=1)) + wind[step % 3]
    q[1] += np.sin(t) * q[0]
    rows[step] = q[1, 3]
    return q, t + 0.125


@ha.program
def ghosts(u, edge):
    u[0], u[-1] = u[-2], u[1]
    u[1:-1, 1:] += 0.125 * (u[2:, 1:] + u[:-2, :-1])
    edge += u[:, -1]


def rolled_args():
    random = np.random.default_rng(4).random
    return random((2, 12, 10)), 0.0, random(10) > 0.5, np.zeros((11, 10)), random((3, 10))


def ghosts_args():
    return np.random.default_rng(5).random((12, 10)), np.zeros(12)


def assert_as_simulated(program, args, steps, backend="numpy", **options):
    wanted = ha.Simulation(program, *args, backend=backend).run_to(steps)
    assert_as_the_loop(wanted, program, args, steps)
    results = ha.iterate(program, *args, steps=steps, backend=backend, **options)
    assert all(isinstance(result, da.Array) for result in results)
    got = dask.compute(*results)
    assert [(a.shape, a.dtype) for a in results] == [(a.shape, a.dtype) for a in got]
    assert_same_bits(dict(zip(wanted, got, strict=True)), wanted)


@pytest.mark.parametrize(
    ("program", "args"), [(maxwell, maxwell_args), (rolled, rolled_args), (ghosts, ghosts_args)]
)
@pytest.mark.parametrize(
    ("chunks", "depth"), [(None, None), ((6, -1), 1), (((5, 6, 1), (9, 1)), 3), ((-1, 5), None)]
)
def test_it_has_the_bits_of_a_simulation(program, args, chunks, depth):
    with dask.config.set({"hpcarrays.steps-per-exchange": depth}):
        assert_as_simulated(program, args(), 7, chunks=chunks)


@pytest.mark.parametrize("chunks", [None, ((11, 1), 5)])
def test_compiled_kernels_have_them_too(chunks):
    assert_as_simulated(maxwell, maxwell_args(), 11, "cpu", chunks=chunks)


@pytest.mark.parametrize("chunks", [None, 5])
def test_no_steps_give_copies(chunks):
    args = maxwell_args()
    assert_as_simulated(maxwell, args, 0, chunks=chunks)
    for result in ha.iterate(maxwell, *args, steps=0, chunks=chunks, backend="numpy"):
        result.compute()[...] = 0
    assert_same_bits(dict(enumerate(args)), dict(enumerate(maxwell_args())))


def test_it_is_lazy_and_keeps_the_chunks_and_labels():
    (u, t, dt), calls = heat_args(), []
    lazy = da.from_array(u, 5).map_blocks(lambda block: calls.append(1) or block, meta=u[:0])
    given = xr.DataArray(lazy, {"x": np.arange(12) / 2}, name="heat", attrs={"units": "K"})
    result, time = ha.iterate(heat, given, t, dt, steps=6, backend="numpy")
    assert not calls
    assert result.chunks == given.chunks
    xr.testing.assert_identical(result, given.copy(data=result.data))
    assert_as_the_loop({"u": result, "t": time}, heat, heat_args(), 6)


@pytest.mark.parametrize("chunks", [None, 5])
def test_the_result_is_of_the_values_at_the_call_each_time(chunks):
    args = maxwell_args()
    results = ha.iterate(maxwell, *args, steps=4, chunks=chunks, backend="numpy")
    for array in args:
        array += 1
    for _ in range(2):
        got = dict(zip(("ez", "hx", "hy", "probe"), dask.compute(*results), strict=True))
        assert_as_the_loop(got, maxwell, maxwell_args(), 4)


def test_a_list_of_arrays_comes_back_as_a_list():
    @ha.program
    def swap(pair):
        pair[0][1:] += pair[1][:-1]
        pair[1] *= 0.5

    pair = [np.arange(6.0), np.ones(6)]
    first, second = ha.iterate(swap, pair, steps=3, chunks=4, backend="numpy")
    assert_as_the_loop({"pair_0": first, "pair_1": second}, swap, [pair], 3)


def test_what_would_make_all_chunks_wait_is_refused_with_its_line():
    @ha.program
    def far(u):
        u[:20] += u[::-1][:20]

    with pytest.raises(ValueError, match=r"program_cases\.py.*iterate cannot.*Use Simulation"):
        ha.iterate(mixed, *mixed_args())
    with pytest.raises(ValueError, match=r"test_program_iterate\.py.*iterate cannot"):
        ha.iterate(far, np.ones(100))
    with pytest.raises(ValueError, match="has 10 entries"):
        ha.iterate(maxwell, *maxwell_args(10), steps=11)


def test_explain_shows_the_stages():
    text = ha.explain(ha.iterate(maxwell, *maxwell_args(), steps=9, chunks=(6, -1)))
    assert text.count("maxwell (cpu back end): 9 steps") == 1
    for words in ("in 2 blocks", "stages:", "stored:", "halos", "nothing in the program ends"):
        assert words in text
