"""Running a survey's shots, some at a time, and going on after a failure."""

from __future__ import annotations

import contextlib
import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hpcarrays.errors import BadValueError
from hpcarrays.grid.box import Box
from hpcarrays.grid.partition import Partition
from hpcarrays.plan.cost import depth_setting
from hpcarrays.runtime.driver import Driver, Progress
from hpcarrays.runtime.storage.checkpoint import Checkpoint
from hpcarrays.runtime.storage.snapshots import Snapshots, check_stores
from hpcarrays.runtime.teams.team import Job, Outline, Placed, Team
from hpcarrays.workers import thread_count

from .labelling import as_gathers
from .ledger import Ledger
from .plan import Plan
from .quantities import Reals
from .sharing import extended, share_out, shot_bytes, side_by_side
from .shooting import Assignment, Shooting, traces_of
from .wavefields import Film, Filming, open_film

if TYPE_CHECKING:
    import xarray as xr


class Effort(NamedTuple):
    """The steps that were taken, over all shots, and the seconds in which they were."""

    steps: int = 0
    seconds: float = 0.0
    backend: str = "no"


def run_survey(
    plan: Plan,
    checkpoint: Checkpoint | None,
    snapshots: Snapshots | None,
    progress: bool | None,
    filmings: Sequence[Filming] = (),
    contrast: Any = None,
) -> tuple[xr.Dataset, Effort]:
    """With a `contrast`, δv / v on the solver's axes, the gathers are those that it scatters."""
    check_stores(checkpoint, snapshots)
    survey = _Survey(plan, checkpoint, contrast)
    done = survey.steps_done()
    if snapshots:
        if done and not Path(snapshots.path).exists():
            warnings.warn(
                f"{snapshots.path} is new, and gets no snapshots of the steps that the checkpoint "
                "has already.",
                stacklevel=3,
            )
        whole = Box.of_shape(plan.grid.nodes)
        filmings = [
            *filmings,
            Filming(Path(snapshots.path), snapshots.every, whole, len(plan.shots)),
        ]
    with contextlib.ExitStack() as stack:
        digest = survey.ledger.digest() if filmings else ""
        try:
            films = [stack.enter_context(open_film(filming, plan, digest)) for filming in filmings]
        except BadValueError as error:
            if plan.recorder.corrects:
                error.args = (
                    f"{error} If they were made without the correction of time dispersion, give "
                    "correct_dispersion=False, or --no-correct-dispersion to a command.",
                )
            raise
        bar = Progress("waves", sum(survey.steps), done, progress)
        driver = Driver(survey.steps_done, survey.saved if checkpoint else None, bar)
        driver.run(lambda team: survey.attempt(team, films, driver))
    return as_gathers(plan, survey.pressure), survey.effort


class _Survey:
    def __init__(self, plan: Plan, checkpoint: Checkpoint | None, contrast: Any) -> None:
        self._plan, self._checkpoint = plan, checkpoint
        self._models = [plan.medium.vp.data, *([] if contrast is None else [contrast])]
        self.ledger = Ledger(plan, checkpoint)
        self.pressure, self.effort = np.zeros(plan.gather_shape, plan.grid.dtype), Effort()
        self._left = list(range(len(plan.shots)))
        self.steps = [firing.recorder.steps for firing in plan.firings]
        self._finished_steps = 0

    def steps_done(self) -> int:
        return self._finished_steps + sum(map(self.ledger.step, self._left))

    def saved(self) -> str:
        """What the checkpoint holds, for the message of a run that a signal stops."""
        assert self._checkpoint
        return (
            f"{self._checkpoint.path} has {self.steps_done():,} of the {sum(self.steps):,} steps "
            f"of {len(self._plan.shots):,} shot(s)"
        )

    def attempt(self, team: Team, films: Sequence[Film], driver: Driver) -> None:
        plan, backend = self._plan, self._plan.backend_on(team.workers)
        for shot in [shot for shot in self._left if self.ledger.step(shot) == self.steps[shot]]:
            self._recall(shot)
        models = [model[None] for model in self._models]
        size = len(models) * shot_bytes(plan.grid)
        while self._left:
            count, blocks = share_out(plan, len(self._left), team.workers, backend, size)
            models = team.place(models, side_by_side(count, blocks))
            self._run_some(team, self._left[:count], blocks, models, backend, films, driver)

    def _run_some(
        self,
        team: Team,
        shots: list[int],
        blocks: Partition,
        models: Sequence[Placed],
        backend: str,
        films: Sequence[Film],
        driver: Driver,
    ) -> None:
        plan, done = self._plan, self._finished_steps
        with contextlib.ExitStack() as stack:
            savings = [stack.enter_context(self.ledger.open(shot)) for shot in shots]
            firsts = [saving.last.step if saving and saving.last else 0 for saving in savings]
            for shot, first in zip(shots, firsts, strict=True):
                if first == self.steps[shot]:  # Another run has finished it meanwhile.
                    return self._recall(shot)
            driver.stop_if_signalled()
            assignments = [
                Assignment(shot, plan.firings[shot], saving, films)
                for shot, saving in zip(shots, savings, strict=True)
            ]
            partition = extended(plan.grid, blocks)
            program = Shooting(plan.grid, backend, partition, depth_setting(), assignments)
            batch = side_by_side(len(shots), blocks)
            title, cells = plan.title("waves", shots), math.prod(plan.grid.shape)
            outline = Outline(title, len(shots) * cells, firsts[0], self.steps[shots[0]])

            def show(step: int) -> None:
                driver.show(done + len(shots) * step)

            results, name = team.run(
                Job(program, batch, backend, driver.trap, show, outline), models
            )
            traces, endings = (placed.fetch()[: len(shots)] for placed in results)
        steps, signals, seconds = np.transpose(endings)
        taken, before = int(steps.sum()) - sum(firsts), self.effort
        self.effort = Effort(before.steps + taken, before.seconds + seconds.max(), name)
        for shot, step, recorded in zip(shots, steps, traces, strict=True):
            if step == self.steps[shot]:
                self._finish(shot, recorded)
        driver.stop_if_signalled(int(signals.max()))

    def _recall(self, shot: int) -> None:
        """Take a finished shot from the checkpoint."""
        records, recorder = self.ledger.records(shot), self._plan.firings[shot].recorder
        self._finish(shot, traces_of(records, recorder, shot, thread_count()))

    def _finish(self, shot: int, traces: Reals) -> None:
        self.pressure[shot, : traces.shape[1]] = traces.T
        self._left.remove(shot)
        self._finished_steps += self.steps[shot]
