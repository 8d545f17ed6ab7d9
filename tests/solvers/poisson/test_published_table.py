"""Plain conjugate gradients on the reference case, stopped by the size of an update."""

import poisson_cases as cases
import pytest
from hpcarrays.solvers import poisson

# Intervals: updates, max(u − exact), min(u − exact).
TABLE = {
    100: (185, 0.000775889625, -0.001037302043),
    200: (350, 0.001506800276, -0.001956785373),
    1000: (1417, 0.006529792676, -0.015549494619),
}


def check_row(intervals, **options):
    f, exact = cases.reference(intervals)
    result = poisson.solve(
        f, boundary=poisson.Dirichlet(exact), preconditioner=None, step_tol=1e-4, **options
    )
    updates, *extremes = TABLE[intervals]
    error = (result["u"] - exact).values
    assert result.attrs["iterations"] == updates
    assert [error.max(), error.min()] == pytest.approx(extremes, abs=1e-8, rel=0)
    assert result["residual"][-1] == pytest.approx(
        cases.system(f, g=exact).residual(result["u"]), rel=1e-6
    )


@pytest.mark.parametrize("intervals", TABLE)
@pytest.mark.parametrize("blocks", [(1, 1), (3, 2)], ids=str)
def test_on_threads(intervals, blocks):
    check_row(intervals, chunks=tuple(intervals // count + 1 for count in blocks))


@pytest.mark.slow
@pytest.mark.parametrize("intervals", TABLE)
def test_on_workers(client, intervals):
    check_row(intervals)
