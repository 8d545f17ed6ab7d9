"""`Solver` and `solve`."""

from __future__ import annotations

import contextlib
import math
import numbers
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import dask.array as da
import numpy as np

from hpcarrays.errors import BadTypeError, BadValueError, HpcArraysError
from hpcarrays.layout.axes import whole_number
from hpcarrays.layout.box import Box
from hpcarrays.progress import bar
from hpcarrays.resident.teams.team import Placed

from .boundaries import Dirichlet
from .inputs import Problem
from .iteration import Goal
from .program import Task
from .session import Session

if TYPE_CHECKING:
    import xarray as xr
    from scipy.sparse.linalg import LinearOperator

_ZERO = Dirichlet(0.0)
_Progress = bool | Callable[[int, float], None] | None


class ConvergenceError(HpcArraysError, RuntimeError):
    """A solve that did not reach its tolerance. `result` has its last solution and its history."""

    def __init__(self, message: str, result: xr.Dataset) -> None:
        super().__init__(message, result)
        self.result = result

    def __str__(self) -> str:
        return str(self.args[0])


class Solver:
    """−∇·(k∇u) = f on the nodes of `f`, in its type. The set-up is kept from solve to solve.

    Parameters
    ----------
    f
        A DataArray of two or three dimensions, whose coordinates are the nodes. Those on the
        boundary are included; a periodic axis doesn't repeat its end.
    boundary
        `Dirichlet(g)`, `Neumann(g)` or "periodic"; or a dict from a dimension to one of them, or to
        a pair for its first and last node. Those left out are `Dirichlet(0)`.
    coefficient
        k at the nodes, by default 1. Faces take harmonic means.
    mask
        Where it is false, u is held at zero.
    preconditioner
        "multigrid", "jacobi" or None.
    backend, chunks
        As for a `Simulation`.

    Examples
    --------
    >>> import numpy as np, xarray as xr
    >>> x = np.linspace(0, 1, 5)
    >>> f = xr.DataArray(np.full((5, 5), 2.0), coords={"y": x, "x": x})
    >>> Solver(f, boundary={"y": "periodic"}).solve(f)["u"].values[0].round(6)
    array([0.    , 0.1875, 0.25  , 0.1875, 0.    ])
    """

    def __init__(
        self,
        f: xr.DataArray,
        boundary: Any = _ZERO,
        coefficient: Any = None,
        mask: Any = None,
        preconditioner: str | None = "multigrid",
        *,
        backend: str = "auto",
        chunks: Any = None,
    ) -> None:
        self._problem = Problem(f, boundary, coefficient, mask, preconditioner)
        self._meta = da.utils.meta_from_array(f.data)
        self._session = Session(self._problem, self._meta, backend, chunks)

    def solve(
        self,
        f: xr.DataArray,
        guess: Any = None,
        rtol: float = 1e-8,
        step_tol: float | None = None,
        maxiter: int | None = None,
        balance: bool = False,
        *,
        progress: _Progress = None,
    ) -> xr.Dataset:
        """Iterate until ‖b − Au‖ / ‖b‖, recomputed from u, is at most `rtol`.

        Parameters
        ----------
        step_tol
            In place of that test, stop after the first update whose largest change is below this.
        balance
            With no held node, the source and the fluxes must add up to zero. An imbalance under
            1e-3 is removed, and with this so is any other. u then has a mean of zero.
        progress
            Whether to show a bar, by default only in a terminal or a notebook; or a function
            that is called now and then with the iteration and the residual.

        Returns
        -------
        xarray.Dataset
            `u`, `residual` by iteration, and `attrs["iterations"]`.

        Raises
        ------
        ConvergenceError
            After `maxiter` iterations, or once rounding keeps the residual from falling.
        """
        import xarray as xr

        problem = self._problem
        goal = self._parse_goal(rtol, step_tol, maxiter)
        arrays = {"f": problem.field(f, "f")}
        if guess is not None:
            arrays["vector"] = problem.field(guess, "guess")
        with _watching(progress, goal) as watcher:
            task = {"task": "solve", "goal": goal, "balance": bool(balance)}
            placed, ((residuals, failure), imbalance) = self._session.run(arrays, watcher, **task)
        u = placed.lazy() if placed.homes or isinstance(arrays["f"], da.Array) else _whole(placed)
        if not isinstance(self._meta, np.ndarray):
            u = (
                da.map_blocks(_to_gpu, u, meta=self._meta)
                if isinstance(u, da.Array)
                else _to_gpu(u)
            )
        history = xr.DataArray(residuals, {"iteration": np.arange(len(residuals))})
        result = xr.Dataset({"u": problem.labelled(u), "residual": history})
        result.attrs["iterations"] = len(residuals) - 1
        if imbalance is not None:
            result.attrs["imbalance"] = imbalance
        if failure:
            raise ConvergenceError(_explained(failure, goal, residuals, u.dtype.name), result)
        return result

    @property
    def operator(self) -> LinearOperator:
        """A, for SciPy, on vectors ravelled as `f` is. At held nodes it is the identity."""
        return self._as_operator("apply")

    @property
    def preconditioner(self) -> LinearOperator:
        """The approximate inverse of `operator`. It is symmetric and positive."""
        return self._as_operator("precondition")

    def rhs(self, f: xr.DataArray) -> Any:
        """b, such that `operator` times the ravelled solution is b."""
        placed, _ = self._session.run({"f": self._problem.field(f, "f")}, task="rhs")
        return self._ravelled(placed)

    def _as_operator(self, task: Task) -> LinearOperator:
        from scipy.sparse.linalg import LinearOperator

        grid = self._problem.grid

        def times(vector: Any) -> Any:
            array = self._problem.field(np.reshape(vector, grid.shape), "The vector")
            # A power of two changes no digit, and keeps float32 in its range.
            scale = 2.0 ** math.frexp(float(np.abs(array).max()))[1]
            placed, _ = self._session.run({"vector": array / scale}, task=task)
            return self._ravelled(placed, scale)

        return LinearOperator((grid.size,) * 2, times, times, dtype=grid.dtype)

    def _ravelled(self, placed: Placed, scale: float = 1.0) -> Any:
        values = self._problem.labelled(_whole(placed) * scale).to_numpy()
        return values.astype(self._problem.grid.dtype).ravel()

    def _parse_goal(self, rtol: Any, step_tol: Any, maxiter: Any) -> Goal:
        for name, value in (("rtol", rtol), ("step_tol", 1 if step_tol is None else step_tol)):
            if isinstance(value, bool) or not isinstance(value, numbers.Real):
                raise BadTypeError(f"{name} must be a number, not {value!r}.")
            if not 0 < float(value) < math.inf and (name, float(value)) != ("rtol", 0):
                raise BadValueError(f"{name} must be positive and finite, not {value}.")
        system = self._problem.system
        usual = 500 if system.preconditioner == "multigrid" else 2000 + 100 * sum(system.shape)
        most = usual if maxiter is None else whole_number(maxiter, "maxiter")
        return Goal(float(rtol), None if step_tol is None else float(step_tol), most)


def solve(
    f: xr.DataArray,
    boundary: Any = _ZERO,
    coefficient: Any = None,
    mask: Any = None,
    preconditioner: str | None = "multigrid",
    *,
    guess: Any = None,
    rtol: float = 1e-8,
    step_tol: float | None = None,
    maxiter: int | None = None,
    balance: bool = False,
    backend: str = "auto",
    chunks: Any = None,
    progress: _Progress = None,
) -> xr.Dataset:
    """Make a `Solver`, and solve once."""
    solver = Solver(f, boundary, coefficient, mask, preconditioner, backend=backend, chunks=chunks)
    return solver.solve(f, guess, rtol, step_tol, maxiter, balance, progress=progress)


def _whole(placed: Placed) -> Any:
    parts = placed.fetch()
    if len(parts) == 1:
        return parts[0]
    partition = placed.partition
    whole, grid = np.empty(partition.shape, parts[0].dtype), Box.of_shape(partition.shape)
    for index, part in zip(partition, parts, strict=True):
        whole[partition.box(index).within(grid)] = part
    return whole


def _to_gpu(array: Any) -> Any:
    import cupy

    return cupy.asarray(array)


@contextlib.contextmanager
def _watching(progress: _Progress, goal: Goal) -> Iterator[Callable[[Any], None]]:
    """The bar counts the residual's decades."""
    if not (callable(progress) or isinstance(progress, bool | None)):
        raise BadTypeError(f"progress must be True, False, None or a function, not {progress!r}.")
    if callable(progress):
        yield lambda report: progress(*report)
        return

    def decades(residual: float) -> int:
        return round(-10 * math.log10(min(max(residual, goal.rtol, 1e-16), 1)))

    with bar("poisson", decades(0), 0, progress) as show:
        yield lambda report: show(decades(report[1]))


def _explained(failure: str, goal: Goal, residuals: list[float], dtype: str) -> str:
    wanted = f"rtol={goal.rtol:g}" if goal.step_tol is None else f"step_tol={goal.step_tol:g}"
    state = f"a true residual of {residuals[-1]:.3g} after {len(residuals) - 1:,} iterations"
    if failure == "maxiter":
        return (
            f"The solve reached maxiter with {state}, short of {wanted}. Raise maxiter, or go on "
            "from the error's result, as the guess."
        )
    return (
        f"The solve stalled at {state}, short of {wanted}: {dtype} holds no more digits. Ask for "
        f"less{', or give f as float64' * (dtype == 'float32')}."
    )
