"""Where a simulation is, where a run is to end, and how it ended."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping
from typing import NamedTuple

from hpcarrays.errors import BadTypeError, BadValueError
from hpcarrays.grid.axes import whole_number
from hpcarrays.ir.array_graph import Value

_LAST_STEP = 2**62


class Position(NamedTuple):
    """A step, and the largest change in it, if that was measured.

    Attributes
    ----------
    values
        A program's changing arguments that are not on the grid, by number, once it has run.
    is_met
        Whether the run's `until` held there.
    """

    step: int
    change: float | None = None
    values: Mapping[int, Value] | None = None
    is_met: bool = False


class Until(NamedTuple):
    """A test of some of a program's numbers, which is made at each multiple of `every` steps."""

    test: Callable[..., object]
    every: int


class Goal(NamedTuple):
    """Where a run is to end: at `step`, or once a checked step changes nothing by `tolerance`."""

    step: int
    tolerance: float | None
    check_every: int
    until: Until | None = None

    def is_checked(self, step: int) -> bool:
        return self.tolerance is not None and not step % self.check_every

    def has_converged(self, at: Position) -> bool:
        if self.tolerance is None or at.change is None:
            return at.is_met
        return at.is_met or (self.is_checked(at.step) and at.change <= self.tolerance)


class Ending(NamedTuple):
    """How a run ended. `seconds` were spent on steps. `signal` is the one that was heard, or 0."""

    position: Position
    signal: int
    seconds: float
    backend: str


def parse_goal(step: object, tol: object, until: object, check_every: object) -> Goal:
    last = whole_number(step, "The step to run to")
    if last > _LAST_STEP:
        raise BadValueError(f"The step to run to is {last}, past the limit of 2**62.")
    if tol is not None and (isinstance(tol, bool) or not isinstance(tol, numbers.Real)):
        raise BadTypeError(f"tol must be a number or None, not {tol!r}.")
    if tol is not None and not float(tol) >= 0:
        raise BadValueError(f"tol must be 0 or more, not {tol}.")
    if until is not None and not callable(until):
        raise BadTypeError(f"until must be a function, such as lambda t: t >= 1, not {until!r}.")
    every = None if check_every is None else whole_number(check_every, "check_every", 1)
    tolerance = None if tol is None else float(tol)
    return Goal(last, tolerance, every or 100, Until(until, every or 1) if until else None)
