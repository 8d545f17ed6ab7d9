"""The block program of a `Simulation`: steps, with checks, snapshots and checkpoints between."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hpcarrays.backends.kernel import Problem
from hpcarrays.backends.pieces import Piece, paste
from hpcarrays.grid.partition import Partition
from hpcarrays.runtime.convergence import Convergence
from hpcarrays.runtime.poll import Poll
from hpcarrays.runtime.stepping import Stepper
from hpcarrays.runtime.storage.checkpoint import Saving
from hpcarrays.runtime.storage.parallel import Writer
from hpcarrays.runtime.storage.snapshots import Recording
from hpcarrays.runtime.teams.team import RankContext, Result


class Position(NamedTuple):
    """A step, and the largest change in it, if that was measured."""

    step: int
    change: float | None = None


class Goal(NamedTuple):
    step: int
    tolerance: float | None
    check_every: int

    def is_checked(self, step: int) -> bool:
        return self.tolerance is not None and not step % self.check_every

    def has_converged(self, at: Position) -> bool:
        if self.tolerance is None or at.change is None:
            return False
        return self.is_checked(at.step) and at.change <= self.tolerance


class Ending(NamedTuple):
    """`seconds` were spent on steps and exchanges. `signal` is the one that was heard, or 0."""

    position: Position
    signal: int
    seconds: float
    backend: str


@dataclass(frozen=True)
class Course:
    """With `restores`, the updated fields come from the checkpoint, and only the others as chunks.

    With a tolerance, the last chunks say which cells of each updated field were finite at first.
    With `on_host`, the results are NumPy's, wherever they were computed.
    """

    problem: Problem
    backend: str
    partition: Partition
    depth: int | None
    start: Position
    goal: Goal
    saving: Saving | None
    recording: Recording | None
    restores: bool
    on_host: bool

    def __call__(self, context: RankContext, chunks: Sequence[Any]) -> Result:
        for store in (self.saving, self.recording):
            if store:
                store.claim.verify()
        formula = self.problem.update.formula
        count = len(formula.fields) - len(formula.outputs) * self.restores
        with contextlib.closing(self._set_up(context, chunks[:count])) as stepper:
            tolerance = self.goal.tolerance or 0.0
            convergence = Convergence(context, stepper, tolerance, formula.fields, chunks[count:])
            ending = self._step(context, stepper, convergence)
            space = stepper.space
            with space.lane(True):
                if self.on_host:
                    return Result([space.to_host(own.data) for own in stepper.own], ending)
                return Result([space.to_chunk(own.data.copy()) for own in stepper.own], ending)

    def _set_up(self, context: RankContext, chunks: Sequence[Any]) -> Stepper:
        if self.saving and self.restores:
            box = self.partition.box(self.partition.index(context.link.rank))
            formula = self.problem.update.formula
            own = [
                Piece(box, np.empty(box.shape, t)) for t in formula.dtypes[: len(formula.outputs)]
            ]
            wanted = [(box, piece.data.dtype.name) for piece in own]
            for field, piece in self.saving.restore(context, self.partition.shape, wanted):
                paste([piece], own[field])
            chunks = [*(piece.data for piece in own), *chunks]
        return Stepper(context, self.problem, self.backend, self.partition, self.depth, chunks)

    def _step(self, context: RankContext, stepper: Stepper, convergence: Convergence) -> Ending:
        goal, saving, recording, at = self.goal, self.saving, self.recording, self.start
        writer = Writer(context, self.partition, stepper.space)
        poll = Poll(context)
        periods = [store.every for store in (saving, recording) if store and store.every]
        periods += [goal.check_every] * (goal.tolerance is not None)
        signal, seconds = 0, 0.0
        while True:
            over = at.step == goal.step or bool(signal) or goal.has_converged(at)
            saves = over or (saving and at is not self.start and saving.is_due(at.step))
            if goal.tolerance is not None and (saves or convergence.is_suspect):
                convergence.refuse_losses(at.step)
            # The snapshot goes first: a run that resumes from this step may not take it again.
            if recording and not at.step % recording.every:
                recording = recording.append(writer, stepper.own, at.step)
            if saving and saves:
                saving = saving.save(
                    writer, dict(zip(saving.names, stepper.own, strict=False)), *at
                )
            if over:
                context.report(at.step)
                signal = max(
                    signal, int(context.collectives.all_reduce(context.signal(), np.maximum))
                )
                return Ending(at, signal, seconds, stepper.kernel.name)

            steps = min(stepper.depth, goal.step - at.step, *[n - at.step % n for n in periods])
            began, change = time.perf_counter(), None
            poll.start()
            if goal.is_checked(at.step + steps):
                change = convergence.advance(steps)
            else:
                stepper.advance(steps)
            at = Position(at.step + steps, change)
            signal = poll.finish(at.step)
            seconds += time.perf_counter() - began
