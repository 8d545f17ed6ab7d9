"""Problems for the Poisson solver, each also in the oracle's terms."""

from typing import NamedTuple

import numpy as np
import poisson_oracle
import xarray as xr
from hpcarrays.solvers import poisson

RULES = {"D": poisson.Dirichlet, "N": poisson.Neumann}


def grid(*coordinates, values=0.0, dims=None):
    """A number among `coordinates` is so many nodes on [0, 1]."""
    nodes = [np.linspace(0, 1, x) if np.isscalar(x) else np.asarray(x) for x in coordinates]
    dims = list(dims or "zyx"[-len(nodes) :])
    data = np.array(np.broadcast_to(values, [*map(len, nodes)]))
    return xr.DataArray(data, dict(zip(dims, nodes, strict=True)), dims)


def noise(*coordinates, seed=0):
    f = grid(*coordinates)
    return f.copy(data=np.random.default_rng(seed).standard_normal(f.shape))


def reference(intervals):
    """The published case: f, and the exact solution."""
    f = grid(*[np.linspace(0, 3, intervals + 1)] * 2)
    return (f.y**2 + f.x**2) / (1 + f.y * f.x) ** 2, np.log1p(f.y * f.x)


def system(f, kinds=None, g=0.0, k=1.0, mask=True):
    """`kinds` has a word such as "DN" or "periodic" for each axis."""
    sides = [w if w == "periodic" else [(c, g) for c in w] for w in kinds or ["DD"] * f.ndim]
    return poisson_oracle.assemble([f[dim].values for dim in f.dims], f, sides, k, mask)


def boundary(f, kinds, g=0.0):
    rules = [w if w == "periodic" else tuple(RULES[c](g) for c in w) for w in kinds]
    return dict(zip(f.dims, rules, strict=True))


class Case(NamedTuple):
    f: xr.DataArray
    options: dict
    system: poisson_oracle.System

    def solve(self, **options):
        return poisson.solve(self.f, **{"rtol": 1e-11, "balance": True, **self.options, **options})

    def check(self, result, rtol=1e-11):
        """It is the direct solver's answer, and its residual is what the result says."""
        u, wanted = result["u"].values.ravel(), self.system.solve()
        assert np.abs(u - wanted).max() <= 1e4 * rtol * np.abs(wanted).max()
        np.testing.assert_array_equal(u[self.system.held], self.system.b[self.system.held])
        last = float(result["residual"][-1])
        assert last <= rtol
        if self.system.b[~self.system.held].any():
            np.testing.assert_allclose(last, self.system.residual(u), rtol=0.01, atol=3e-13)


def random_case(seed, shape=None, kinds=None, varying=None, masked=None, stretched=None):
    """Whatever is not given is drawn."""
    rng = np.random.default_rng(seed)
    if shape is None:
        sizes = (2, 3, 4, 5, 8, 9, 12, 17, 22, 31, 40)
        shape = rng.choice(sizes, 2) if rng.random() < 0.6 else rng.choice(sizes[:-3], 3)
    kinds = kinds or rng.choice(["DD", "DN", "ND", "NN", "NN", "periodic"], len(shape)).tolist()
    varying, masked, stretched = (
        rng.random() < odds if given is None else given
        for given, odds in ((varying, 0.5), (masked, 0.3), (stretched, 0.5))
    )
    coordinates = [
        np.cumsum(rng.uniform(0.5, 1.5, n) if stretched else np.ones(n))
        * rng.choice([-0.1, 0.05, 0.1, 0.3])
        for n in shape
    ]
    dims = rng.permutation(["x", "lat", "depth"])[: len(shape)].tolist()
    f = grid(*coordinates, values=rng.standard_normal(shape), dims=dims)
    k = np.exp(rng.uniform(-1.5, 1.5, shape)) if varying else float(rng.uniform(0.5, 2))
    mask = rng.random(shape) < 0.85 if masked else True
    sides = [w if w == "periodic" else [(c, rng.standard_normal(shape)) for c in w] for w in kinds]
    rules = [s if s == "periodic" else tuple(RULES[c](f.copy(data=g)) for c, g in s) for s in sides]
    options = {
        "boundary": dict(zip(dims, rules, strict=True)),
        "coefficient": f.copy(data=k) if varying else k,
        "mask": f.copy(data=mask) if masked else None,
    }
    return Case(f.where(mask), options, poisson_oracle.assemble(coordinates, f, sides, k, mask))
