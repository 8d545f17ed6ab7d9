"""The halo layer on arrays that, like CuPy's, refuse to become NumPy's or to mix with them."""

import dask
import dask.array as da
import numpy as np
import properties
import pytest
from numpy.lib.mixins import NDArrayOperatorsMixin

import hpcarrays as ha


def inner(value):
    if isinstance(value, list | tuple):
        return type(value)(map(inner, value))
    if isinstance(value, np.ndarray) and value.ndim:
        raise TypeError("a NumPy array met a strict one")
    return value.hidden if isinstance(value, Strict) else value


def outer(value):
    return Strict(value) if isinstance(value, np.ndarray) else value


class Strict(NDArrayOperatorsMixin):
    def __init__(self, hidden):
        self.hidden = hidden

    def __array__(self, *args, **kwargs):
        raise TypeError("a strict array was converted to NumPy")

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        return outer(getattr(ufunc, method)(*inner(args), **kwargs))

    def __array_function__(self, function, types, args, kwargs):
        return outer(function(*inner(args), **kwargs))

    def __getitem__(self, index):
        return outer(self.hidden[index])

    def __setitem__(self, index, value):
        self.hidden[index] = inner(value)

    def __getattr__(self, name):
        if name in ("shape", "ndim", "size", "nbytes", "dtype", "flags"):
            return getattr(self.hidden, name)
        if name in ("copy", "astype", "reshape"):
            return lambda *args, **kwargs: outer(getattr(self.hidden, name)(*args, **kwargs))
        raise AttributeError(name)


U = np.random.default_rng(0).random((13, 17), dtype=np.float32)


def shift(block, weight):
    return np.roll(block, (2, -1), (0, 1)) * weight


@pytest.mark.parametrize("rules", [(0.5, "periodic"), ("mirror", ("nearest", "reflect"))])
@pytest.mark.parametrize("options", [{}, {"steps": 5}, {"steps": 5, "border_first": True}])
def test_map_overlap(rules, options, monkeypatch):
    properties.pretend_workers(monkeypatch, np.random.default_rng(0))

    def run(wrap):
        arrays = da.from_array(wrap(U), (7, 6), asarray=False), wrap(U[::-1])
        with dask.config.set({"hpcarrays.steps-per-exchange": 2}):
            return ha.map_overlap(shift, *arrays, depth=((2, 0), 1), boundary=rules, **options)

    lazy = run(Strict)
    got = lazy.compute()
    assert (type(lazy._meta), type(got), got.dtype) == (Strict, Strict, np.float32)
    np.testing.assert_array_equal(got.hidden, run(np.asarray))


def test_optimize():
    x = da.from_array(Strict(U), 6, asarray=False)
    got = ha.optimize(x.map_overlap(shift, depth=2, boundary="periodic", weight=2)).compute()
    np.testing.assert_array_equal(got.hidden, shift(U, 2))


def test_a_stencil_does_not_convert_it():
    with pytest.raises(ha.HpcArraysError, match=r"NumPy and CuPy data, not on .*Strict"):
        ha.iterate(lambda u: u[1], Strict(U))
