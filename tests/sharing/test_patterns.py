"""Each pattern hands the kernel what NumPy's slicing and padding would."""

import dask.array as da
import numpy as np
import oracle
import pytest
import xarray as xr

import hpcarrays as ha
from hpcarrays import access, schedule

RULES = ["nearest", "reflect", "mirror", "periodic", 7]


def uneven(rng, shape):
    cuts = (np.unique([0, *rng.integers(0, size + 1, 3), size]) for size in shape)
    return tuple(tuple(np.diff(along).tolist()) for along in cuts)


def random_case(rng, pattern):
    """A shape for the output, an input, its pattern, and its part for a box."""
    shape = tuple(rng.integers(2, 9, rng.integers(1, 4)).tolist())
    a, axis = rng.integers(1000, size=shape), int(rng.integers(len(shape)))
    if pattern == "Neighborhood":
        depth = [tuple(rng.integers(0, 10, 2).tolist()) for _ in shape]
        rules = [(RULES[rng.integers(5)],) * 2 for _ in shape]
        wide = oracle.pad(a, depth, rules)

        def around(box):
            return wide[
                tuple(slice(s.start, s.stop + sum(d)) for s, d in zip(box, depth, strict=True))
            ]

        return shape, a, access.Neighborhood(dict(enumerate(depth)), dict(enumerate(rules))), around
    if pattern == "clipped":
        near = access.Neighborhood(2, "none")
        return shape, a, near, lambda b: a[tuple(slice(max(s.start - 2, 0), s.stop + 2) for s in b)]
    if pattern == "Slice":
        a = a.repeat(2, axis)
        return shape, a, access.Slice(axis), lambda b: a[(*b[:axis], slice(None), *b[axis + 1 :])]
    if pattern == "reduced":
        a = np.stack([a, -a, 2 * a], axis)
        return shape, a, access.Slice(axis), lambda b: a[(*b[:axis], slice(None), *b[axis:])]
    if pattern == "Region":
        region = tuple(slice(*sorted(rng.integers(0, size + 1, 2))) for size in shape)
        return shape, a, access.Region(region), lambda box: a[region]
    if pattern == "function":
        return shape[::-1], a, lambda box: box[::-1], lambda box: a[box[::-1]]
    if pattern == "All":
        return (5, 4), a, access.All(), lambda box: a
    return shape, a, access.OneToOne(), lambda box: a[box]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(
    "pattern",
    ["OneToOne", "Neighborhood", "clipped", "Slice", "reduced", "Region", "All", "function"],
)
def test_every_part_is_numpys(pattern, seed):
    rng = np.random.default_rng(seed)
    shape, a, given, wanted = random_case(rng, pattern)
    numbers = np.arange(np.prod(shape)).reshape(shape)

    def kernel(part, box):
        np.testing.assert_array_equal(part, wanted(box), strict=True)
        assert not part.flags.writeable
        return numbers[box]

    array = da.from_array(a, uneven(rng, a.shape)) if seed % 3 else a
    options = {"shape": shape, "chunks": uneven(rng, shape)}
    if seed % 2:
        options["schedule"] = schedule.Dynamic(3)
    result = ha.parallel_for(kernel, (array, given), **options)
    assert result.chunks == options["chunks"]
    np.testing.assert_array_equal(result.compute(), numbers, strict=True)


def test_it_is_lazy_and_reads_only_the_chunks_that_it_needs():
    def made(block, block_id=None):
        seen.append(block_id)
        return block

    seen, a = [], np.arange(64.0).reshape(8, 8)
    lazy = da.from_array(a, 2).map_blocks(made, meta=a)
    result = ha.parallel_for(np.transpose, (lazy, lambda box: box[::-1]), chunks=4)
    assert not seen
    np.testing.assert_array_equal(result[:4, 4:], a.T[:4, 4:])
    assert sorted(seen) == [(2, 0), (2, 1), (3, 0), (3, 1)]


@pytest.mark.slow
def test_only_the_parts_move_between_workers(client):
    def moved():
        return sum(
            client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values()
        )

    lazy = da.random.default_rng(0).random((2000, 500), chunks=(500, 500))
    a, near = lazy.compute(scheduler="sync"), access.Neighborhood({0: (1, 0)})
    for _ in range(3):
        before = moved()
        got = ha.parallel_for(lambda p: p[1:] - p[:-1], (lazy, near)).sum().compute()
        assert got == pytest.approx((a[-1] - a[0]).sum())
        assert a[0].nbytes <= moved() - before < 2 * a[0].nbytes


def test_labels_defaults_and_no_inputs():
    a = xr.DataArray(np.arange(12.0).reshape(3, 4), dims=("y", "x"))
    sums = ha.parallel_for(lambda p: p.sum(0), (a, access.Slice("y")), shape=4, dtype="float32")
    np.testing.assert_array_equal(sums.compute(), a.sum("y").astype("float32"), strict=True)
    counted = ha.parallel_for(lambda box: np.arange(9)[box], shape=9, dtype=int, chunks=4)
    assert counted.compute().tolist() == list(range(9))
    assert ha.parallel_for(np.negative, (np.ones((0, 3)), access.All())).compute().shape == (0, 3)


A = np.ones((6, 4))


@pytest.mark.parametrize("how", [None, schedule.Auto()])
@pytest.mark.parametrize(
    ("kernel", "given", "options", "words"),
    [
        (
            abs,
            (A, access.OneToOne()),
            {"shape": (7, 4)},
            r"OneToOne\(\) on input 1 reads.*\(6, 4\)",
        ),
        (abs, (A, access.Region([(0, 7), (0, 4)])), {}, r"Region.*reads \[0:7, 0:4\]"),
        (abs, (A, lambda b: (slice(b[0].start - 1, b[0].stop), b[1])), {}, r"reads \[-1:"),
        (abs, (A, lambda b: b[:1]), {}, "a slice for each axis"),
        (abs, (A, lambda b: (b[0], slice(0, 4, 2))), {}, "no step"),
        (abs, (A, access.Slice(2)), {}, r"Slice\(axis=2\)"),
        (abs, (A, access.Neighborhood(-1)), {}, "depth"),
        (abs, (A, access.All), {}, "Call it"),
        (abs, A, {}, "a pair"),
        (abs, (A, access.Neighborhood(1)), {}, "the kernel abs returned the shape"),
        (lambda a: None, (A, access.OneToOne()), {}, "NoneType"),
        (abs, (A, access.OneToOne()), {"dtype": int}, "returned float64, not int64"),
        ({"gpu": abs}, (A, access.All()), {}, "gpu"),
        (abs, (A, access.All()), {"shape": (-1, 2)}, "shape"),
        (abs, (A, access.All()), {"devices": ["opencl"]}, "devices"),
    ],
)
def test_bad_input(kernel, given, options, words, how):
    with pytest.raises(ha.HpcArraysError, match=words):
        ha.parallel_for(kernel, given, schedule=how, **options).compute()


@pytest.mark.parametrize("options", [{}, {"schedule": schedule.Dynamic(2), "devices": ["cpu"]}])
def test_integers_do_not_wrap_into_the_default_type(options):
    def row_sums(value, **more):
        image = np.full((4, 9), value, np.uint8), access.Slice(1)
        return ha.parallel_for(
            lambda rows: rows.sum(1), image, shape=4, **options, **more
        ).compute()

    with pytest.raises(ValueError, match="don't fit the first input's uint8"):
        row_sums(200)
    assert row_sums(200, dtype="uint64").tolist() == [1800] * 4
    assert row_sums(200, dtype="uint8").tolist() == [1800 % 256] * 4
    np.testing.assert_array_equal(row_sums(20), np.full(4, 180, np.uint8), strict=True)


def test_a_scheduled_result_keeps_the_values_of_the_call():
    a = np.arange(12.0).reshape(3, 4)
    turned = ha.parallel_for(
        np.transpose, (a, lambda box: box[::-1]), shape=(4, 3), schedule=schedule.Dynamic(2)
    )
    wanted, a[:] = a.T.copy(), 0
    np.testing.assert_array_equal(turned.compute(), wanted)
