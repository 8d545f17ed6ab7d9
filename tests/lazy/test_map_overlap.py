import traceback

import dask
import dask.array as da
import numpy as np
import oracle
import pytest
import samples
import xarray as xr
from scipy import ndimage
from seeds import seeds

import hpcarrays as ha

RULES = ["none", "periodic", "nearest", "reflect", 7]
SEEDS = seeds(60)
X = da.from_array(np.random.default_rng(0).random((12, 10)), chunks=(5, 4))


def whole_block(*blocks):
    """Not local: every cell of every block, and the block's shape, show in the result."""
    return sum(np.cumsum(b).reshape(b.shape) + b.sum() + b.size for b in blocks)


def local(depth):
    """Reads the two far corners of `depth`, and copies what it cannot compute."""

    def function(block, other=None):
        result = block.copy()
        sizes = [max(n - sum(d), 0) for n, d in zip(block.shape, depth, strict=True)]

        def at(starts):
            return tuple(slice(i, i + n) for i, n in zip(starts, sizes, strict=True))

        centre = at([before for before, _ in depth])
        result[centre] += 2 * block[at([0] * block.ndim)] + 3 * block[at(map(sum, depth))]
        if other is not None:
            result[centre] += other[at(map(sum, depth))]
        if np.any(depth):
            block[...] = -1  # Dask hands out copies, and some functions work in place.
        return result % 101

    return function


def by_numpy(function, arrays, depth, rules, steps=1):
    first, *others = arrays
    starts = [0 if pair[0] == "none" else d[0] for d, pair in zip(depth, rules, strict=True)]
    for _ in range(steps):
        wide = function(*(oracle.pad(a, depth, rules).copy() for a in (first, *others)))
        first = wide[tuple(slice(i, i + n) for i, n in zip(starts, first.shape, strict=True))]
    return first


@pytest.mark.parametrize("seed", SEEDS)
def test_against_dask(seed):
    rng = np.random.default_rng(seed)
    ndim = int(rng.integers(1, 4))
    chunks = tuple(tuple(map(int, rng.integers(3, 7, rng.integers(1, 4)))) for _ in range(ndim))
    shape = tuple(map(sum, chunks))
    arrays = [da.from_array(rng.integers(0, 99, shape), chunks) for _ in range(rng.integers(1, 3))]
    rules = [RULES[i] for i in rng.integers(len(RULES), size=ndim)]
    depth = [
        tuple(map(int, rng.integers(0, 4, 2))) if rule == "none" else int(rng.integers(0, 4))
        for rule in rules
    ]
    form = [tuple, lambda values: dict(enumerate(values))][seed % 2]
    options = {"depth": form(depth), "boundary": form(rules), "trim": bool(seed % 5)}
    ours, theirs = (f(whole_block, *arrays, **options) for f in (ha.map_overlap, da.map_overlap))
    assert (ours.chunks, ours.dtype) == (theirs.chunks, theirs.dtype)
    np.testing.assert_array_equal(ours.compute(), theirs.compute())
    np.testing.assert_array_equal(ha.optimize(theirs).compute(), theirs.compute())


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_against_numpy_beyond_dask(seed):
    """Any depth and rule per side, thin chunks, several steps, and borders apart."""
    rng = np.random.default_rng(seed)
    ndim = int(rng.integers(1, 4))
    shape = rng.integers(1, [40, 16, 8][ndim - 1], ndim)
    values = [rng.integers(0, 99, shape) for _ in range(rng.integers(1, 3))]
    chunks = samples.chunks(rng, shape)
    depth = tuple(tuple(map(int, rng.integers(0, 4, 2))) for _ in shape)
    rules = tuple(samples.pair(rng, [*RULES, "mirror", "periodic"]) for _ in shape)
    arrays = [da.from_array(value, chunks) for value in values]
    for steps, border_first in [(1, False), (1, True), (int(rng.integers(2, 8)), bool(seed % 2))]:
        options = {"steps": steps, "border_first": border_first, "dtype": values[0].dtype}
        with dask.config.set({"hpcarrays.steps-per-exchange": int(rng.integers(1, 5))}):
            got = ha.map_overlap(local(depth), *arrays, depth=depth, boundary=rules, **options)
        assert got.chunks == chunks
        np.testing.assert_array_equal(got, by_numpy(local(depth), values, depth, rules, steps))


def position(block, block_info=None, block_id=None):
    return block + np.sum(block_info[0]["array-location"]) + 100 * sum(block_id)


@pytest.mark.parametrize(
    ("function", "arrays", "options"),
    [
        (position, [X], {"depth": 1, "boundary": "reflect", "dtype": float}),
        (lambda b, by: b * by, [X], {"depth": 1, "by": 3}),
        (lambda b, by: b * by, [X], {"depth": 1, "by": dask.delayed(3), "dtype": float}),
        (lambda b: b > 0.5, [X], {"depth": (1, 2)}),
        (lambda b: b, [X], {"depth": 0}),
        (lambda b: b, [X], {}),
        (lambda b: (b * 9).astype(int), [X], {"depth": 1, "meta": np.array(())}),
        (lambda b: b[1:-1, 1:-1], [X], {"depth": 1, "boundary": 0, "trim": False}),
        (lambda b: b.sum(0), [X], {"depth": (0, 1), "boundary": 0, "drop_axis": 0}),
        (lambda b: b.sum(1), [X], {"depth": (2, 0), "boundary": 0, "drop_axis": -1}),
        (lambda b: b[None], [X[0]], {"depth": 1, "boundary": 0, "new_axis": 0}),
        (lambda b: b[:2, :2], [X], {"depth": 1, "boundary": 0, "trim": False, "chunks": (2, 2)}),
        (whole_block, [X, X.rechunk(6)], {"depth": 1, "boundary": ["periodic", 2]}),
        (lambda a, b: a + b.sum(), [X, X[:, :1]], {"depth": 1, "boundary": 3}),
        (whole_block, [X[0], X], {"depth": [1, (0, 1)], "boundary": "nearest"}),
        (lambda a, b: a + b.sum(), [X, X[:11]], {"depth": [1, 0], "align_arrays": False}),
        (lambda b: b + 1, [da.ma.masked_less(X, 0.3)], {"depth": 1, "boundary": "reflect"}),
        (lambda b: np.roll(b, 1), [(X * 9).astype("M8[D]")], {"depth": 1, "boundary": "nearest"}),
    ],
)
def test_dasks_other_arguments(function, arrays, options):
    ours, theirs = (f(function, *arrays, **options) for f in (ha.map_overlap, da.map_overlap))
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    got, expected = ours.compute(), theirs.compute()
    np.testing.assert_array_equal(got, expected)
    np.testing.assert_array_equal(np.ma.getmaskarray(got), np.ma.getmaskarray(expected))


def test_a_last_chunk_thinner_than_the_depth():
    x = da.arange(11.0, chunks=5)
    got = ha.map_overlap(
        ndimage.uniform_filter, x, depth=2, boundary="reflect", size=5, allow_rechunk=False
    )
    assert got.chunks == ((5, 5, 1),)
    np.testing.assert_allclose(got, ndimage.uniform_filter(np.arange(11.0), 5))


def test_a_depth_larger_than_the_array():
    x = np.arange(10).reshape(2, 5)
    got = ha.map_overlap(lambda b: b, da.from_array(x), depth=3, boundary="periodic", trim=False)
    np.testing.assert_array_equal(got.compute(), np.pad(x, 3, mode="wrap"))


@pytest.mark.parametrize("rule", RULES)
def test_nothing_is_read_the_other_way(rule):
    x = da.arange(12, chunks=4)
    got = ha.map_overlap(local([(2, 0)]), x, depth={-1: (2, 0)}, boundary=rule)
    np.testing.assert_array_equal(
        got, by_numpy(local([(2, 0)]), [np.arange(12)], [(2, 0)], [(rule, rule)])
    )
    assert {key[1] for key in got.blocks[1].dask.cull({(got.name, 1)}) if key[0] == x.name} == {
        0,
        1,
    }


@pytest.mark.parametrize("chunks", [None, (2, 2, 10, 10), (2, 4, 12, 12)])
def test_a_new_leading_axis(chunks):
    x = da.random.default_rng(0).random((4, 20, 20), chunks=(2, 10, 10))
    got = ha.map_overlap(
        lambda b: np.stack([b, -b]), x, depth=1, boundary=0, new_axis=0, chunks=chunks
    )
    assert got.shape == (2, 4, 20, 20)
    np.testing.assert_array_equal(got, np.stack([x, -x]))


def test_two_overlaps_of_one_array_computed_together():
    variants = [(1, "periodic"), (2, "periodic"), (1, "reflect"), (1, 0), (1, 1)]
    lazy = [ha.map_overlap(whole_block, X, depth=d, boundary=rule) for d, rule in variants]
    expected = [
        X.map_overlap(whole_block, depth=d, boundary=rule).compute() for d, rule in variants
    ]
    np.testing.assert_array_equal(dask.compute(*lazy), expected)


@pytest.mark.parametrize("steps", [1, 3])
def test_a_constant_keeps_the_dtype(steps):
    got = ha.map_overlap(np.sqrt, X.astype("f4"), depth=1, boundary=np.float64(0.1), steps=steps)
    assert got.dtype == got.compute().dtype == np.float32


@pytest.mark.parametrize("order", [("time", "lat", "lon"), ("lon", "time", "lat")])
@pytest.mark.parametrize("steps", [1, 3])
def test_dimensions_by_name(order, steps):
    values = np.random.default_rng(0).random((4, 8, 9))
    coords = {"lat": np.arange(8.0), "area": (("lat", "lon"), values[0])}
    field = xr.DataArray(
        values, dims=("time", "lat", "lon"), coords=coords, name="t", attrs={"a": 1}
    )
    weight = field.lat + 1
    turned = field.transpose(*order).chunk(3)

    def smooth(block, weight):
        return weight * ndimage.uniform_filter1d(block, 3, order.index("lon"))

    options = {"depth": {"lon": 1}, "boundary": {"lon": "periodic"}, "steps": steps}
    got = ha.map_overlap(smooth, turned, weight, **options)
    assert got.chunks == turned.chunks
    for _ in range(steps):
        values = weight.values[:, None] * ndimage.uniform_filter1d(values, 3, mode="wrap")
    xr.testing.assert_allclose(got.transpose(*field.dims), field.copy(data=values))
    xr.testing.assert_identical(got.copy(data=turned.data), turned)


def test_ten_diffusion_steps_on_an_ocean(real_file):
    def diffuse(u):
        gains = (np.roll(u, by, axis) - u for by in (-1, 1) for axis in (1, 2))
        return u + 0.2 * sum(np.nan_to_num(gain) for gain in gains)

    sea = xr.open_dataset(real_file("ostia_monthly.nc")).surface_temperature
    rules = {"longitude": "periodic", "latitude": "nearest"}
    chunked = sea.chunk(time=20, latitude=7, longitude=100)
    got = ha.map_overlap(diffuse, chunked, depth=dict.fromkeys(rules, 1), boundary=rules, steps=10)
    got = got.compute()
    assert (np.isfinite(got).sum(list(rules)) == 5721).all()
    assert (got.isnull() == sea.isnull()).all()
    np.testing.assert_allclose(*(x.astype(float).sum(list(rules)) for x in (got, sea)), rtol=1e-6)


def test_a_dimension_is_dropped_by_name():
    field = xr.DataArray(X, dims=("y", "x"), coords={"x": np.arange(10), "y": np.arange(12)})
    got = ha.map_overlap(lambda b: b.sum(0), field, depth={"x": 1}, drop_axis="y")
    xr.testing.assert_allclose(got, field.sum("y"))


def test_records_with_a_constant_boundary():
    x = da.from_array(np.array([(1, 2.0)] * 4, "i4,f8"), 2)
    got = ha.map_overlap(lambda b: np.roll(b, 1), x, depth=1, boundary=0).compute()
    assert got.tolist() == [(0, 0), (1, 2), (1, 2), (1, 2)]


def test_a_new_last_axis():
    got = ha.map_overlap(lambda b: np.dstack([b, b, -b]), X, depth=1, boundary=0, new_axis=2)
    np.testing.assert_array_equal(got, np.dstack([X, X, -X]))


def test_numpy_input_is_never_changed():
    a, b = np.ones(8), np.ones(8)
    ha.map_overlap(lambda a, b: np.negative(a, out=a) + np.negative(b, out=b), a, b).compute()
    np.testing.assert_array_equal([a, b], 1)


def test_numpy_input_and_a_function_that_needs_several_cells():
    u = np.arange(40.0) ** 2
    np.testing.assert_array_equal(ha.map_overlap(np.gradient, u, depth=1), np.gradient(u))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"depth": -1}, "depth must be 0 or more, not -1"),
        ({"depth": {0: (1, -2)}}, "not -2"),
        ({"depth": 1.5}, "1.5"),
        ({"depth": 10**12}, "limit"),
        ({"depth": 10**6, "boundary": 0}, "of memory"),
        ({"depth": {"lat": 1}}, "'lat'"),
        ({"depth": {2: 1}}, "names 2"),
        ({"depth": [1, 1]}, "one entry per array"),
        ({"boundary": "refelct"}, "'refelct'.*'none', 'periodic', 'nearest', 'reflect', 'mirror'"),
        ({"boundary": ha.Fixed(1)}, "Unknown boundary"),
        ({"boundary": 0.5}, "0.5 does not fit in int64"),
        ({"boundary": np.nan}, "nan does not fit"),
        ({"boundary": (0, 0, 1)}, "more entries"),
        ({"steps": -1}, "steps"),
        ({"drop_axis": 5}, "drop_axis names 5"),
        ({"dtype": "foo"}, "foo"),
        ({"steps": 2, "trim": False}, "trim=False"),
        ({"steps": 2, "new_axis": 0}, "new_axis"),
        ({"border_first": True, "drop_axis": [0]}, "drop_axis"),
        ({"border_first": True, "dtype": float}, "float64"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ha.HpcArraysError, match=message):
        ha.map_overlap(lambda b: b, X.astype("i8"), **{"depth": 1, "boundary": "none", **options})


def test_a_function_that_asks_where_it_is_is_not_local():
    with pytest.raises(ValueError, match="block_info"):
        ha.map_overlap(position, X, depth=1, boundary=0, steps=2)


@pytest.mark.parametrize("options", [{}, {"steps": 2}, {"border_first": True}])
def test_faults_of_the_function(options):
    def shrinks(block):
        return block[1:]

    def narrows(block):
        return block.astype("f4")

    def divides(block):
        return block * (1 // 0)

    for function, message in [(shrinks, "shrinks returned shape"), (narrows, "narrows.*float32")]:
        with pytest.raises(ha.HpcArraysError, match=message):
            ha.map_overlap(function, X, depth=1, boundary=0, dtype=float, **options).compute()
    for typed in ({}, {"dtype": float}):
        with pytest.raises(ZeroDivisionError) as caught:
            ha.map_overlap(divides, X, depth=1, boundary=0, **typed, **options).compute()
        assert "1 // 0" in "".join(traceback.format_exception(caught.value))
