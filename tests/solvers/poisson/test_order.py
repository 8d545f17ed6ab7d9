"""Second-order convergence to manufactured solutions."""

import numpy as np
import poisson_cases as cases
import pytest
from hpcarrays.solvers import poisson

TAU = 2 * np.pi


def error(intervals, kinds, hard):
    """u is a product of shifted sines. If `hard`, k varies and the grid is stretched."""
    even = np.linspace(0, 1, intervals + 1)
    nodes = even + hard * 0.05 * np.sin(TAU * even)
    # The interval that wraps is the mean of its neighbours: leave just that much room.
    ring = nodes[:-1] / (nodes[-2] + (nodes[1] + nodes[-2] - nodes[-3]) / 2)
    f = cases.grid(*(ring if word == "periodic" else nodes for word in kinds))
    phases = {dim: TAU * f[dim] + 0.4 + axis for axis, dim in enumerate(f.dims)}
    u = f + np.prod([np.sin(phase).broadcast_like(f) for phase in phases.values()], axis=0)
    k = f + 2 + hard * sum(np.cos(TAU * f[dim]) for dim in f.dims) / f.ndim

    boundary = {}
    for dim, word in zip(f.dims, kinds, strict=True):
        slope = u * TAU / np.tan(phases[dim])
        f = f + k * TAU**2 * u + slope * hard * TAU * np.sin(TAU * f[dim]) / f.ndim
        rules = (
            poisson.Dirichlet(u) if kind == "D" else poisson.Neumann(outward * slope)
            for kind, outward in zip(word, (-1, 1), strict=False)
        )
        boundary[dim] = word if word == "periodic" else tuple(rules)
    found = poisson.solve(f, boundary=boundary, coefficient=k, rtol=1e-10, balance=True)["u"]
    wrong = (found - u).values
    return np.abs(wrong).max() if "D" in "".join(kinds) else np.ptp(wrong)


@pytest.mark.parametrize("hard", [False, True], ids=["plain", "stretched, varying"])
@pytest.mark.parametrize(
    "kinds",
    [
        ("DD", "DD"),
        ("NN", "NN"),
        ("periodic", "periodic"),
        ("DN", "ND"),
        ("periodic", "ND"),
        ("DD", "DD", "DD"),
        ("NN", "periodic", "NN"),
        ("periodic", "DN", "NN"),
    ],
    ids="-".join,
)
def test_halving_the_spacing_quarters_the_error(kinds, hard):
    sizes = (32, 64, 128) if len(kinds) == 2 else (24, 48)
    errors = [error(size, kinds, hard) for size in sizes]
    np.testing.assert_allclose(-np.diff(np.log2(errors)), 2, atol=0.12)
