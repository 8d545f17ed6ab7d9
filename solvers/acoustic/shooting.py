"""The block program of a survey: a shot's steps, with snapshots and checkpoints between."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hpcarrays.backends.pieces import host_chunk
from hpcarrays.errors import NonFiniteError
from hpcarrays.grid.box import Box, tile_shape
from hpcarrays.grid.partition import Partition
from hpcarrays.ir.scheme import Points
from hpcarrays.runtime.poll import Poll
from hpcarrays.runtime.series import Record
from hpcarrays.runtime.staging import StagedBlock
from hpcarrays.runtime.storage.checkpoint import Saving, read_table
from hpcarrays.runtime.storage.parallel import Writer
from hpcarrays.runtime.teams.team import RankContext, Result
from hpcarrays.runtime.teams.threads import alone

from .linearised import CONTRAST, born_scheme
from .plan import Firing
from .quantities import Reals
from .recorder import Recorder
from .scheme import COURANT, PRESSURE, SOURCE, TRACES, Grid
from .wavefields import Film

_AT_ONCE = 2**18  # cells of the model that are converted


class Assignment(NamedTuple):
    number: int
    firing: Firing
    saving: Saving | None
    films: Sequence[Film]


@dataclass(frozen=True)
class Shooting:
    """Each block has a shot of its own, or all have the one.

    Block 0 of a shot returns its traces by sample, or none if it was stopped, and the step, the
    signal and the seconds at which it ended. `partition` is of the grid with its layers. With a
    second input, δv / v, the traces are those that it scatters.
    """

    grid: Grid
    backend: str
    partition: Partition
    depth: int | None
    assignments: Sequence[Assignment]

    def __call__(self, context: RankContext, chunks: Sequence[Any]) -> Result:
        assignment = self.assignments[context.link.rank % len(self.assignments)]
        context = alone(context) if len(self.assignments) > 1 else context
        for store in (assignment.saving, *assignment.films):
            if store:
                store.claim.verify()
        with contextlib.closing(_Shot(self, assignment, context, len(chunks) > 1)) as shot:
            fill(shot.block, self.grid, COURANT, chunks[0][0], self.grid.courant)
            for contrast in chunks[1:]:
                fill(shot.block, self.grid, CONTRAST, contrast[0], lambda part: 2 * part)
            ending = shot.run()
        records = shot.record.gather()[:, : len(assignment.firing.receivers)]
        traces, recorder = records[:0], assignment.firing.recorder
        if records.size and ending[0] == recorder.steps:
            traces = traces_of(records, recorder, assignment.number, context.threads)
        return Result([traces, np.array(ending)], shot.block.engine.name)


def fill(
    block: StagedBlock, grid: Grid, field: str, model: Any, convert: Callable[[Any], Any]
) -> None:
    """From the block's part of a model, whose sides go on into the layers."""
    inside = block.box & grid.model
    shape = (*tile_shape(block.box.shape[:-1], _AT_ONCE // block.box.shape[-1]), grid.shape[-1])
    for tile in block.box.tiles(shape):
        nearest = Box.of_spans(
            (min(max(start, low), high - 1), max(min(stop, high), low + 1))
            for (start, stop), (low, high) in zip(tile.spans, inside.spans, strict=True)
        )
        part = model[nearest.within(inside)]
        values = convert(host_chunk(part)).astype(grid.dtype)
        before = np.clip(np.subtract(nearest.start, tile.start), 0, np.subtract(tile.shape, 1))
        after = np.subtract(tile.shape, nearest.shape) - before
        block.write(field, tile, np.pad(values, np.stack([before, after], 1), "edge"))
    block.share(field)


def listeners_of(grid: Grid, firing: Firing) -> Points:
    """An overflow starts at a source, so the first is listened to as well, after the receivers."""
    return grid.points(np.concatenate([firing.receivers, firing.sources[:1]]))


def emitted_by(grid: Grid, firing: Firing, steps: int) -> Reals:
    with np.errstate(over="ignore"):
        emitted = firing.recorder.emitted(firing.wavelet, steps) * grid.source_scale
        return emitted.astype(grid.dtype)[:, None]


def traces_of(records: Reals, recorder: Recorder, shot: int, threads: int) -> Reals:
    """A shot's traces by sample. Their sums can overflow where its records did not."""
    traces = recorder.traces(records, threads)
    if not np.isfinite([traces.min(), traces.max()]).all():
        raise NonFiniteError(
            f"The traces of shot {shot} overflowed. Scale the wavelet down, or use float64."
        )
    return traces


def check_finite(rows: Any, shot: int, first: int, recorder: Recorder) -> None:
    if not np.isfinite(rows).all():
        step = first + int(np.isfinite(rows).all(1).argmin())
        seconds = (step - recorder.lead) * recorder.dt
        raise NonFiniteError(
            f"Shot {shot} turned non-finite at step {step:,} ({seconds:.6g} s). Scale the "
            "wavelet down, use float64, or give a smaller dt."
        )


class _Shot:
    def __init__(
        self, shooting: Shooting, assignment: Assignment, context: RankContext, born: bool
    ) -> None:
        self._number, firing, self._saving, self._films = assignment
        self._recorder, self._context = firing.recorder, context
        self._steps, self._lead = firing.recorder.steps, firing.recorder.lead
        self._grid = grid = shooting.grid
        listeners = listeners_of(grid, firing)
        scheme = born_scheme if born else Grid.scheme
        self._scheme = scheme(grid, grid.points(firing.sources), listeners, firing.frequency)
        partition = shooting.partition
        self.block = StagedBlock(context, self._scheme, shooting.backend, partition, shooting.depth)
        self.record = Record(context, partition, listeners, self._steps, grid.dtype)
        self._writer = Writer(context, partition, self.block.space)
        self._emitted = emitted_by(grid, firing, self._steps)

    def run(self) -> tuple[int, int, float]:
        first = step = self._restore()
        saving, films, poll = self._saving, self._films, Poll(self._context)
        # Snapshots count their steps from time 0, and checkpoints from the run's start.
        periods = [(film.every, self._lead) for film in films]
        periods += [(saving.every, 0)] if saving and saving.every else []
        signal, seconds = 0, 0.0
        while True:
            # Snapshots go first: a run that resumes from this step may not take it again.
            for film in films if step >= self._lead else ():
                pressure = self.block.own(PRESSURE[step % 2])
                film.write(self._writer, pressure, self._number, step - self._lead)
            over = step == self._steps or bool(signal)
            if saving and (over or (step > first and saving.is_due(step))):
                saving = self._save(saving, step)
            if over:
                self._context.report(step)
                heard = self._context.collectives.all_reduce(self._context.signal(), np.maximum)
                return step, max(signal, int(heard)), seconds

            until_due = [every - (step - start) % every for every, start in periods]
            steps = min(self.block.depth, self._steps - step, *until_due)
            began = time.perf_counter()
            poll.start()
            sampled = self.block.advance(step, steps, {SOURCE: self._emitted[step : step + steps]})
            if TRACES in sampled:
                self.record.own[step : step + steps] = sampled[TRACES]
                check_finite(sampled[TRACES], self._number, step, self._recorder)
            step += steps
            signal = poll.finish(step)
            seconds += time.perf_counter() - began

    def close(self) -> None:
        self.block.close()

    def _save(self, saving: Saving, step: int) -> Saving:
        """A finished shot keeps only its traces."""
        names = self._scheme.state() if step < self._steps else []
        return saving.save(
            self._writer,
            {name: self.block.own(name) for name in names},
            step,
            extents={name: self._scheme.fields[name].box for name in names},
            tables={TRACES: self.record.gather()[:step]},
        )

    def _restore(self) -> int:
        saving, names = self._saving, self._scheme.state()
        if not (saving and saving.last):
            return 0
        wanted = [(self.block.own(name).box, self._grid.dtype) for name in names]
        for field, piece in saving.restore(self._context, self._grid.shape, wanted):
            self.block.write(names[field], *piece)
        traces = read_table(saving.claim.path, saving.last, TRACES)
        self.record.own[: len(traces)] = traces[:, self.block.sampled[TRACES]]
        return saving.last.step
