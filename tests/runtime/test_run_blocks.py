import dask.array as da
import numpy as np
import oracle
import pytest
import xarray as xr

import hpcarrays as ha


@pytest.mark.parametrize("seed", range(30))
def test_border_first_steps_equal_steps_on_the_whole(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(2, 30, 2)
    depth = [tuple(map(int, rng.integers(0, 4, 2))) for _ in shape]
    rules = [(["periodic", "nearest", "reflect", "mirror", 3][rng.integers(5)],) * 2 for _ in shape]
    (up, down), (left, right) = depth

    def corners(window):
        rows, columns = window.shape[0] - up - down, window.shape[1] - left - right
        return 3 * window[:rows, :columns] + window[-rows:, -columns:] + window[:rows, -columns:]

    def program(block, u):
        new = np.zeros_like(u)

        def update(windows):
            for window in windows:
                values = corners(u[window])
                new[window][up:, left:][: values.shape[0], : values.shape[1]] = values

        for _ in range(4):
            update(block.border)
            block.start_exchange(new)
            update(block.interior)
            block.finish_exchange()
            u, new = new, u
        return u

    wanted = start = rng.integers(99, size=shape)
    for _ in range(4):
        wanted = corners(oracle.pad(wanted, depth, rules))
    options = {"depth": dict(enumerate(depth)), "boundary": dict(enumerate(rules))}
    got = ha.run_blocks(program, start, chunks=tuple(rng.integers(4, 16, 2)), **options)
    np.testing.assert_array_equal(got, wanted)


def test_arguments_results_and_labels():
    def program(block, u, factor, row, table):
        u *= factor
        return u + row, u[block.own] > 9, [block.cells, block.shape, table.shape]

    u = xr.DataArray(np.arange(12.0).reshape(3, 4), {"y": [1, 2, 4], "x": list("abcd")})
    before, column = u.copy(), u.y.chunk(1)
    total, large, facts = ha.run_blocks(
        program, u, 2, column, table=np.zeros(7), depth={"x": 1}, chunks=2
    )
    xr.testing.assert_equal(total, 2 * u + u.y)
    xr.testing.assert_equal(large, 2 * u > 9)
    xr.testing.assert_identical(u, before)
    assert isinstance(total.data, da.Array)
    assert facts == [(slice(0, 2), slice(0, 2)), (3, 4), (7,)]


def test_with_no_boundary_the_outer_halos_are_the_programs():
    def program(block, u):
        zeros = u.tolist()
        u[0] = 9
        block.start_exchange(u)
        block.finish_exchange()
        return zeros, u.tolist()

    assert ha.run_blocks(program, np.arange(1, 5), chunks=2) == ([0, 1, 2, 3], [9, 1, 2, 3])


@pytest.mark.parametrize(
    ("program", "words"),
    [
        (lambda b, u: b.finish_exchange(), "No exchange"),
        (lambda b, u: [b.start_exchange(u) for _ in range(2)], "is under way"),
        (lambda b, u: b.start_exchange(u), "returned with an exchange"),
        (lambda b, u: b.start_exchange(u[b.own]), "padded arrays"),
        (lambda b, u: b.start_exchange(u.astype(object)), "Python objects"),
        (lambda b, u: b.all_reduce(1, "mean"), "Unknown op"),
        (lambda b, u: b.all_reduce("1"), "takes numbers"),
        (lambda b, u: b.all_reduce(np.zeros(2**18)), "1 MiB"),
        (lambda b, u: u if b.rank else None, "different places"),
        (None, "a function and then an array"),
    ],
)
def test_refusals(program, words):
    with pytest.raises(ha.HpcArraysError, match=words):
        ha.run_blocks(program, np.zeros(8), chunks=4)
