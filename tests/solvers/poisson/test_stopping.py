"""When a solve ends, what it then says, and singular problems."""

import pickle

import numpy as np
import poisson_cases as cases
import pytest
import xarray as xr
from hpcarrays.solvers import poisson

import hpcarrays as ha

F = cases.noise(33, 40)
PRECONDITIONERS = ["multigrid", "jacobi", None]
SINGULAR = [("NN", "NN"), ("periodic", "periodic"), ("NN", "periodic")]


@pytest.mark.parametrize("preconditioner", PRECONDITIONERS)
def test_it_stops_at_the_first_residual_under_rtol(preconditioner):
    result = poisson.solve(F, preconditioner=preconditioner, rtol=1e-6)
    history = result["residual"]
    assert history.dims == ("iteration",)
    assert history["iteration"].values.tolist() == list(range(result.attrs["iterations"] + 1))
    assert history[0] == pytest.approx(1)
    assert history[-1] <= 1e-6 < history[:-1].min()
    assert history[-1] == pytest.approx(cases.system(F).residual(result["u"]), rel=1e-6)
    assert "imbalance" not in result.attrs


@pytest.mark.parametrize("preconditioner", PRECONDITIONERS)
def test_maxiter_raises_an_error_with_the_result(preconditioner):
    with pytest.raises(poisson.ConvergenceError, match="maxiter") as caught:
        poisson.solve(F, preconditioner=preconditioner, maxiter=3)
    assert isinstance(caught.value, ha.HpcArraysError)
    assert isinstance(caught.value, RuntimeError)
    result = caught.value.result
    assert result.attrs["iterations"] == 3
    assert result["residual"].size == 4
    assert result["residual"][-1] == pytest.approx(cases.system(F).residual(result["u"]), rel=1e-6)
    xr.testing.assert_identical(pickle.loads(pickle.dumps(caught.value)).result, result)
    poisson.solve(F, preconditioner=preconditioner, guess=result["u"])


def test_just_enough_iterations_succeed():
    result = poisson.solve(F)
    xr.testing.assert_identical(poisson.solve(F, maxiter=result.attrs["iterations"]), result)


@pytest.mark.parametrize("preconditioner", PRECONDITIONERS)
@pytest.mark.parametrize(("dtype", "rtol", "reached"), [("f4", 1e-7, 1e-3), ("f8", 1e-17, 1e-11)])
def test_a_tolerance_beyond_the_precision_stalls(preconditioner, dtype, rtol, reached):
    f = cases.grid(64, 64, values=1.0).astype(dtype)
    with pytest.raises(poisson.ConvergenceError, match="stalled") as caught:
        poisson.solve(f, preconditioner=preconditioner, rtol=rtol)
    result = caught.value.result
    true = cases.system(f).residual(result["u"])
    assert result["u"].dtype == dtype
    assert rtol < true < reached
    assert true / 3 < result["residual"][-1] < 3 * true


@pytest.mark.parametrize("kinds", [("DD", "DD"), ("DN", "periodic"), *SINGULAR], ids=str)
@pytest.mark.parametrize(
    "options", [{}, {"step_tol": 1e-4}, {"guess": F}], ids=["", "step", "guess"]
)
def test_no_data_give_zero_in_no_iterations(kinds, options):
    result = poisson.solve(0 * F, boundary=cases.boundary(F, kinds), **options)
    assert result.attrs["iterations"] == 0
    assert not result["u"].values.any()
    assert result["residual"].values.tolist() == [0]


def test_a_guess_that_solves_it_needs_no_iterations():
    u = poisson.solve(F, rtol=1e-10)["u"]
    again = poisson.solve(F, guess=u)
    assert again.attrs["iterations"] == 0
    np.testing.assert_allclose(again["u"], u, rtol=1e-14)


def test_step_tol_replaces_the_residual_test():
    def after(updates):
        with pytest.raises(poisson.ConvergenceError) as caught:
            poisson.solve(F, step_tol=1e-30, maxiter=updates)
        return caught.value.result["u"]

    result = poisson.solve(F, step_tol=1e-7, rtol=0.5)
    count = result.attrs["iterations"]
    before, earlier = after(count - 1), after(count - 2)
    assert abs(result["u"] - before).max() < 1e-7 <= abs(before - earlier).max()


def test_progress_hears_the_history(capfd):
    heard = []
    result = poisson.solve(
        cases.noise(400, 400), preconditioner=None, progress=lambda *now: heard.append(now)
    )
    steps, residuals = zip(*heard, strict=True)
    assert list(steps) == sorted(steps)
    np.testing.assert_allclose(residuals, result["residual"][list(steps)], rtol=0.01)
    assert capfd.readouterr() == ("", "")


def balanced(kinds):
    """A source of order 1 and zero weighted mean, on a stretched grid."""
    f = cases.grid(np.linspace(0, 1, 30) ** 1.3, 37)
    f = f + np.cos(2 * np.pi * f.x) + np.sin(3 * f.y)
    return f - np.average(f.values.ravel(), weights=cases.system(f, kinds).volume)


@pytest.mark.parametrize("kinds", SINGULAR, ids=str)
@pytest.mark.parametrize("preconditioner", PRECONDITIONERS)
def test_a_singular_problem_has_the_solution_of_zero_mean(kinds, preconditioner):
    f = balanced(kinds)
    system = cases.system(f, kinds)
    options = {"boundary": cases.boundary(f, kinds), "preconditioner": preconditioner}
    result = poisson.solve(f, guess=3, rtol=1e-10, **options)
    u = result["u"].values.ravel()
    assert abs(np.average(u, weights=system.volume)) < 1e-13
    assert result.attrs["imbalance"] < 1e-13
    np.testing.assert_allclose(u, system.solve(), atol=1e-9)


@pytest.mark.parametrize("kinds", SINGULAR, ids=str)
def test_an_imbalance_is_refused_unless_it_is_small_or_allowed(kinds):
    f = balanced(kinds)
    solver = poisson.Solver(f, cases.boundary(f, kinds))
    with pytest.raises(ValueError, match=r"imbalance(.|\n)*balance=True") as caught:
        solver.solve(f + 0.01, progress=lambda *_: pytest.fail("It iterated."))
    assert isinstance(caught.value, ha.HpcArraysError)
    assert "0.01" in str(caught.value)
    for added, options in ((0.01, {"balance": True}), (1e-4, {})):
        result, system = solver.solve(f + added, **options), cases.system(f + added, kinds)
        assert result.attrs["imbalance"] == pytest.approx(system.imbalance, rel=1e-6)
        np.testing.assert_allclose(result["u"].values.ravel(), system.solve(), atol=1e-7)


def test_the_flux_through_the_sides_counts_in_the_balance():
    f, options = cases.grid(21, 21, values=-12.0), {"boundary": poisson.Neumann(1)}
    exact = (f.y - 0.5) ** 2 + (f.x - 0.5) ** 2
    assert np.ptp((poisson.solve(f, coefficient=3, **options)["u"] - exact).values) < 1e-7
    with pytest.raises(ValueError, match="imbalance"):
        poisson.solve(f, **options)
    result = poisson.solve(f, balance=True, **options)
    assert result.attrs["imbalance"] == pytest.approx(8 / 16)


def test_a_source_that_is_all_imbalance_gives_zero():
    result = poisson.solve(0 * F + 0.3, boundary="periodic", balance=True)
    assert abs(result["u"]).max() < 1e-14
    assert result.attrs["imbalance"] == pytest.approx(1)


def test_a_mask_makes_a_neumann_problem_regular():
    f, mask = abs(F), np.arange(F.size).reshape(F.shape) != 500
    result = poisson.solve(f, boundary=poisson.Neumann(0), mask=mask)
    assert cases.system(f, ("NN", "NN"), mask=mask).residual(result["u"]) <= 1e-8
