"""Each operation, on awkward values, against NumPy's own function."""

import inspect
import itertools

import dask
import numpy as np
import pytest

import hpcarrays as ha
from hpcarrays.stencils.operations import UFUNCS

FLOATS = [0.0, -0.0, 1, -1, 0.5, -2.5, 3, 7.25, 1e20, -1e-20, np.inf, -np.inf, np.nan]
EXTRAS = {
    "where": lambda a, b: np.where(a > b, a, b),
    "clip": lambda a, b: np.clip(a, 1, 5),
    "cube": lambda a, b: a**3,
    "by a literal": lambda a, b: a // 3 + a % 3,
    "count": lambda a, b: (a > 0).astype(np.int8) + (b > 0) * 2,
}
FLOAT_EXTRAS = {
    "third": lambda a, b: a / 3,
    "nan_to_num": lambda a, b: np.nan_to_num(a, nan=4.0),
    "root": lambda a, b: abs(a) ** 0.5,
}


def operations(dtype):
    found = {**EXTRAS, **(FLOAT_EXTRAS if dtype.kind == "f" else {})}
    for name in sorted(UFUNCS - ({"power", "reciprocal"} if dtype.kind != "f" else set())):
        ufunc = getattr(np, name)
        try:
            result = ufunc.resolve_dtypes((*[dtype] * ufunc.nin, None))[-1]
        except TypeError:
            continue
        if result in (dtype, bool):
            found[name] = lambda *args, ufunc=ufunc: ufunc(*args[: ufunc.nin])
    return found


def as_stencil(functions):
    """One stencil with a field for each result."""

    def all_at_once(*args):
        return tuple(function(args[-2][0], args[-1][0]) for function in functions)

    kind = inspect.Parameter.POSITIONAL_ONLY
    names = (f"f{i}" for i in range(len(functions) + 2))
    all_at_once.__signature__ = inspect.Signature([inspect.Parameter(n, kind) for n in names])
    return ha.stencil(all_at_once)


@pytest.mark.parametrize(
    "dtype", ["float32", "float64", "int8", "uint16", "int32", "uint64", "int64"]
)
def test_operations_match_numpy(dtype):
    dtype = np.dtype(dtype)
    values = FLOATS
    if dtype.kind != "f":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = [v for v in (0, 1, -1, 2, 7, -7, 8, 33, 64, low, high) if v >= low]
    a, b = np.array(list(itertools.product(values, repeat=2)), dtype).T
    named = list(operations(dtype).items())
    for start in range(0, len(named), 44):
        names, functions = zip(*named[start : start + 44], strict=True)
        stencil = as_stencil(functions)
        for backend in ("numpy", "cpu"):
            results = dask.compute(*ha.iterate(stencil, *[a] * len(names), a, b, backend=backend))
            for name, function, got in zip(names, functions, results, strict=True):
                with np.errstate(all="ignore"):
                    expected = function(a, b).astype(dtype)
                if dtype.kind == "f":
                    # Subnormal results may be flushed.
                    tolerances = {"rtol": 8 * np.finfo(dtype).eps, "atol": np.finfo(dtype).tiny}
                    np.testing.assert_allclose(got, expected, err_msg=name, **tolerances)
                else:
                    np.testing.assert_array_equal(got, expected, err_msg=name)


@pytest.mark.parametrize("divisor", [3.0, 0.0, -0.0, np.inf, np.nan, 1e-30, 4.0])
def test_division_by_a_scalar(divisor):
    u = np.array(FLOATS, np.float32)
    with np.errstate(all="ignore"):
        expected = u / np.float32(divisor)
    got = ha.iterate(lambda u, d: u[0] / d, u, divisor, backend="cpu")
    np.testing.assert_allclose(got, expected, rtol=2e-7)


def test_a_long_run_of_means_does_not_drift():
    u = np.random.default_rng(0).random(4000, dtype=np.float32)
    got = ha.iterate(lambda u: (u[-1] + u[0] + u[1]) / 3, u, steps=5000, boundary="periodic")
    assert got.compute().mean(dtype=float) == pytest.approx(u.mean(dtype=float), rel=2e-6)


def test_fields_of_unlike_types():
    def spread(count, level, wet, weight):
        return count[0] + (level[1] > 0.5), np.where(wet[-1], level[0] * weight[0], count[1])

    rng = np.random.default_rng(0)
    count, level = rng.integers(0, 9, 99, np.int16), rng.random(99, np.float32)
    wet, weight = rng.random(99) < 0.5, rng.random(99)
    got = dask.compute(*ha.iterate(spread, count, level, wet, weight, boundary="periodic"))
    assert [part.dtype for part in got] == [np.int16, np.float32]
    np.testing.assert_array_equal(got[0], count + (np.roll(level, -1) > 0.5))
    expected = np.where(np.roll(wet, 1), level * weight.astype(np.float32), np.roll(count, -1))
    np.testing.assert_array_equal(got[1], expected)
