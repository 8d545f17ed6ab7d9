"""Iterating until the true residual is small enough, or until it is clear that it won't be."""

from __future__ import annotations

import math
import time
from typing import NamedTuple

import numpy as np

from hpcarrays.errors import NonFiniteError
from hpcarrays.resident.sweeping import SweptBlock

from .methods import Method
from .system import System

_REPORT_EVERY = 0.1  # seconds
_NEARLY = 30  # times the tolerance


class Goal(NamedTuple):
    rtol: float
    step_tol: float | None
    maxiter: int


class Outcome(NamedTuple):
    """`failure` is "", "stalled" or "maxiter"."""

    residuals: list[float]
    failure: str


class Iteration:
    def __init__(self, block: SweptBlock, system: System, method: Method) -> None:
        self._block, self._system, self._method = block, system, method
        self._precision, self._reported = np.finfo(system.dtype), 0.0
        self.scale = 1.0

    def true_residual(self) -> float:
        """The norm of b − Ax. The field `r` gets that times `scale`."""
        block, system = self._block, self._system
        wide = 2.0 ** (self._precision.maxexp // 8)
        for _ in range(2):
            block.set(scale=self.scale)
            sums = block.combined(block.run("residual"))
            if not sums["top"] or 1 / wide < sums["top"] < wide or sums["top"] == math.inf:
                break
            exponent = math.frexp(sums["top"] / self.scale)[1]
            self.scale = 2.0 ** min(max(-exponent, self._precision.minexp), -self._precision.minexp)
        if not math.isfinite(sums["rr"]):
            raise NonFiniteError(
                f"The problem's values overflow {system.dtype}. Scale them, or use float64."
            )
        if system.singular:
            # No step can remove the mean that rounding leaves, and the method would chase it.
            block.set(mean=sums["sum"] / math.prod(system.shape))
            block.run("centre r")
        return math.sqrt(sums["rr"]) / self.scale

    def run(self, goal: Goal, norm: float, first: float) -> Outcome:
        """`norm` is that of b, and `first` the true residual's, which is in the field `r`."""
        history, aim = [first / norm], goal.rtol
        before, settled = math.inf, False
        while True:
            last = history[-1]
            if settled or not last or (goal.step_tol is None and last <= goal.rtol):
                return Outcome(history, "")
            if len(history) > goal.maxiter or last > 0.7 * before:
                return Outcome(history, "maxiter" if len(history) > goal.maxiter else "stalled")
            # The recursive residual drifts from the true one. So a second start aims lower.
            settled, before = self._descend(goal, aim, norm, history), last
            aim = goal.rtol / 2
            self.remove_mean()
            history[-1] = self.true_residual() / norm
            self._block.seat.report((len(history) - 1, history[-1]))

    def remove_mean(self) -> None:
        if self._system.singular:
            block = self._block
            block.set(mean=block.combined(block.run("mean"))["sum"] / self._system.volume)
            block.run("centre x")

    def _descend(self, goal: Goal, aim: float, norm: float, history: list[float]) -> bool:
        """Returns whether the last step was below `step_tol`."""
        method, start = self._method, history[-1]
        # Below this, the recursive residual says nothing about the true one.
        aim = max(aim * (goal.step_tol is None), float(self._precision.eps) * start)
        best, rate = start, 0.0
        method.start(self.scale)
        while len(history) <= goal.maxiter and method.step():
            closely = goal.step_tol is not None or rate * history[-1] < _NEARLY * aim
            residual, change = method.look(closely)
            history.append(residual := residual / norm)
            best, rate = min(best, residual), residual / history[-2]
            if (now := time.monotonic()) > self._reported + _REPORT_EVERY:
                self._reported = now
                self._block.seat.report((len(history) - 1, residual))
            if goal.step_tol is not None and change < goal.step_tol:
                return True
            lost = best < 1e3 * self._precision.eps * start and residual > 100 * best
            if lost or not residual > aim:
                break
        return False
