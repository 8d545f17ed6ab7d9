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
from hpcarrays.layout.box import Box, tile_shape
from hpcarrays.layout.partition import Partition
from hpcarrays.resident.polling import Poll
from hpcarrays.resident.records import Record
from hpcarrays.resident.staging import StagedBlock
from hpcarrays.resident.storage.checkpoint import Saving, read_table
from hpcarrays.resident.storage.parallel import Writer
from hpcarrays.resident.teams.team import Result, Seat
from hpcarrays.resident.teams.threads import alone
from hpcarrays.stencils.schemes import Points

from .linearised import CONTRAST, born_scheme
from .plan import Firing
from .scheme import COURANT, PRESSURE, SOURCE, TRACES, Grid
from .wavefields import Film
from .wavelets import at_steps

_AT_ONCE = 2**18  # cells of the model that are converted


class Assignment(NamedTuple):
    number: int
    firing: Firing
    saving: Saving | None
    films: Sequence[Film]


@dataclass(frozen=True)
class Shooting:
    """Each block has a shot of its own, or all have the one.

    Block 0 of a shot returns its traces by step, and the step, the signal and the seconds at
    which it ended. `partition` is of the grid with its layers. With a second input, δv / v,
    the traces are those that it scatters.
    """

    grid: Grid
    steps: int
    backend: str
    partition: Partition
    depth: int | None
    assignments: Sequence[Assignment]

    def __call__(self, seat: Seat, chunks: Sequence[Any]) -> Result:
        assignment = self.assignments[seat.link.rank % len(self.assignments)]
        seat = alone(seat) if len(self.assignments) > 1 else seat
        for store in (assignment.saving, *assignment.films):
            if store:
                store.claim.verify()
        with contextlib.closing(_Shot(self, assignment, seat, len(chunks) > 1)) as shot:
            fill(shot.block, self.grid, COURANT, chunks[0][0], self.grid.courant)
            for contrast in chunks[1:]:
                fill(shot.block, self.grid, CONTRAST, contrast[0], lambda part: 2 * part)
            ending = shot.run()
        traces = shot.record.gather()[:, : len(assignment.firing.receivers)]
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


def emitted_by(grid: Grid, firing: Firing, steps: int) -> Any:
    with np.errstate(over="ignore"):
        emitted = at_steps(firing.wavelet, grid.dt, steps) * grid.source_scale
        return emitted.astype(grid.dtype)[:, None]


def check_finite(rows: Any, shot: int, first: int, dt: float) -> None:
    if not np.isfinite(rows).all():
        step = first + int(np.isfinite(rows).all(1).argmin())
        raise NonFiniteError(
            f"Shot {shot} turned non-finite at step {step:,} ({step * dt:.6g} s). Scale the "
            "wavelet down, use float64, or give a smaller dt."
        )


class _Shot:
    def __init__(self, shooting: Shooting, assignment: Assignment, seat: Seat, born: bool) -> None:
        self._steps, self._seat = shooting.steps, seat
        self._number, firing, self._saving, self._films = assignment
        self._grid = grid = shooting.grid
        listeners = listeners_of(grid, firing)
        scheme = born_scheme if born else Grid.scheme
        self._scheme = scheme(grid, grid.points(firing.sources), listeners, firing.wavelet.f)
        partition = shooting.partition
        self.block = StagedBlock(seat, self._scheme, shooting.backend, partition, shooting.depth)
        self.record = Record(seat, partition, listeners, self._steps, grid.dtype)
        self._writer = Writer(seat, partition, self.block.space)
        self._emitted = emitted_by(grid, firing, self._steps)

    def run(self) -> tuple[int, int, float]:
        first = step = self._restore()
        saving, films, poll = self._saving, self._films, Poll(self._seat)
        periods = [store.every for store in (saving, *films) if store and store.every]
        signal, seconds = 0, 0.0
        while True:
            # Snapshots go first: a run that resumes from this step may not take it again.
            for film in films:
                film.write(self._writer, self.block.own(PRESSURE[step % 2]), self._number, step)
            over = step == self._steps or bool(signal)
            if saving and (over or (step > first and saving.is_due(step))):
                saving = self._save(saving, step)
            if over:
                self._seat.report(step)
                heard = self._seat.collectives.all_reduce(self._seat.signal(), np.maximum)
                return step, max(signal, int(heard)), seconds

            steps = min(self.block.depth, self._steps - step, *[n - step % n for n in periods])
            began = time.perf_counter()
            poll.start()
            sampled = self.block.advance(step, steps, {SOURCE: self._emitted[step : step + steps]})
            if TRACES in sampled:
                self.record.own[step : step + steps] = sampled[TRACES]
                check_finite(sampled[TRACES], self._number, step, self._grid.dt)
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
        for field, piece in saving.restore(self._seat, self._grid.shape, wanted):
            self.block.write(names[field], *piece)
        traces = read_table(saving.claim.path, saving.last, TRACES)
        self.record.own[: len(traces)] = traces[:, self.block.sampled[TRACES]]
        return saving.last.step
