"""The block program of an image: a shot forward, and its adjoint back."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
from dask.utils import format_bytes

from hpcarrays.errors import NonFiniteError, TooLargeError
from hpcarrays.extension.runtime import (
    Copies,
    Partition,
    Piece,
    RankContext,
    Record,
    ResidentBlock,
    Result,
    RunLoop,
    alone,
    broadcast,
    host_chunk,
)
from hpcarrays.extension.schemes import Box, tile_shape

from ..physics.linearisation import ADJOINT, RECORDING, RESIDUAL, adjoint_scheme
from ..physics.quantities import Doubles, Mask, Reals
from ..physics.scheme import CHANGE, COURANT, IMAGE, SOURCE, WAVE, WaveGrid, state_of
from ..survey.forward import emitted_by, fill, probes_of, record_round, traces_of
from ..survey.plan import ShotPlan
from . import checkpoint_schedule

_AT_ONCE = 2**18  # cells of the image that are converted


class ObservedShot(NamedTuple):
    """A shot to be imaged, and which of its receivers have data."""

    number: int
    shot_plan: ShotPlan
    live: Mask


@dataclass(frozen=True)
class AdjointProgram:
    """The block program that images shots. Its inputs are the model and the data.

    Each block has a shot of its own, or all share one.

    It returns the derivative by ln v on its part of the model. Block 0 of a shot also returns the
    misfit, the signal that stopped it or 0, its seconds, and the forward steps that it took.

    Attributes
    ----------
    subtracts
        Whether the adjoint is of the modelled traces less the data, or of the data.
    folds
        Whether the nodes at the model's sides get the share of the layers that repeat them.
    memory, sharing
        A worker's bytes for the forward field, and how many blocks share them.
    """

    grid: WaveGrid
    backend: str
    partition: Partition
    depth: int | None
    gathers: Sequence[ObservedShot]
    subtracts: bool
    folds: bool
    memory: float
    sharing: int

    def __call__(self, context: RankContext, chunks: Sequence[Reals]) -> Result[str]:
        gather = self.gathers[context.link.rank % len(self.gathers)]
        context = alone(context) if len(self.gathers) > 1 else context
        grid, shot_plan, vp = self.grid, gather.shot_plan, chunks[0][0]
        data = chunks[1].reshape(-1, len(shot_plan.time_axis.times))[: len(shot_plan.receivers)]
        probes = probes_of(grid, shot_plan)
        scheme = adjoint_scheme(grid, grid.points(shot_plan.sources), probes, shot_plan.frequency)
        block = ResidentBlock(context, scheme, self.backend, self.partition, self.depth)
        fill(block, grid, COURANT, vp, grid.courant)
        record = Record(context, self.partition, probes, shot_plan.time_axis.steps + 1, grid.dtype)
        shot = _AdjointShot(self, gather, block, record, data)
        ending = shot.run()
        image, scale, space, backend = block.own(IMAGE), shot.scale, block.space, block.backend
        del shot, block  # The forward field's memory is needed for what follows.
        with space.stream(True):
            folded = _on_model(Piece(image.box, space.to_host(image.data)), grid, self.folds)
        for tile in Box.of_shape(vp.shape).tiles(tile_shape(vp.shape, _AT_ONCE)):
            part = vp[index := tile.within(Box.of_shape(vp.shape))]
            folded[index] *= 2 * scale / grid.courant(cast(Reals, host_chunk(part)))
        if not np.isfinite(folded).all():
            raise NonFiniteError(f"The image of shot {gather.number} overflowed. Use float64.")
        return Result([folded, np.array(ending)], backend)


class _AdjointShot:
    """One block's part of imaging a shot: the forward wave, and the adjoint back through it.

    It takes one step more than the traces need, since uₙ meets the change that led to pₙ.

    Attributes
    ----------
    scale
        What the adjoint's sources were divided by, so that no product underflows.
    """

    def __init__(
        self,
        program: AdjointProgram,
        gather: ObservedShot,
        block: ResidentBlock,
        record: Record,
        data: Reals,
    ) -> None:
        self._program, self._gather, self._block = program, gather, block
        self._time_axis = gather.shot_plan.time_axis
        self._record, self._data, self._steps = record, data, self._time_axis.steps + 1
        self._emitted = emitted_by(program.grid, gather.shot_plan, self._steps)
        self._done = 0
        self._residual: Reals | None = None
        self._misfit, self.scale = 0.0, 1.0
        self._kept: dict[int, list[Piece]] = {}
        self._budget = self._choose()
        with block.space.stream(True):
            block.staged.make_ring(CHANGE, self._budget.changes)
        self._actions = list(checkpoint_schedule.actions(self._steps, self._budget))
        self._forward_steps = sum(m.last - m.first for m in self._actions if m.last)

    def run(self) -> tuple[float, int, float, int]:
        """Follow the schedule. Returns the misfit, signal, seconds and forward steps."""
        began, block = time.perf_counter(), self._block
        loop = RunLoop(block.context, block.depth, lambda step: self._steps_shown())
        for kind, first, last in self._actions:
            if loop.signal:
                break
            if kind in ("save", "restore"):
                with block.space.stream(True):
                    self._copy(first, kind == "save")
                continue
            phase = RECORDING if kind == "reverse" else WAVE
            loop.run(functools.partial(self._go_forward, phase, first), first, last)
            if kind == "reverse" and not loop.signal:
                if self._residual is None:
                    self._residual = self._adjoint_sources()
                # The adjoint counts its steps from the end.
                come_back = functools.partial(self._come_back, self._residual, first)
                loop.run(come_back, self._steps - last, self._steps - first)
        return self._misfit, loop.signal, time.perf_counter() - began, self._forward_steps

    def _choose(self) -> checkpoint_schedule.Budget:
        """Choose how much of the forward wave to keep. All blocks choose as the largest must."""
        block, program = self._block, self._program
        state = sum(own.box.size for own in self._state()) * np.dtype(program.grid.dtype).itemsize
        mine = [block.staged.buffers[CHANGE].size, state]
        sizes = checkpoint_schedule.StorageSizes(
            *block.context.collectives.all_reduce(mine, np.maximum).tolist()
        )
        least = program.sharing * checkpoint_schedule.least_memory(self._steps, sizes)
        if program.memory < least:
            unit = 1000 if least < 10**7 else 10**6
            wanted = f"{-(-least // unit)}{'kB' if unit == 1000 else 'MB'}"
            ample = program.sharing * self._steps * sizes.change
            raise TooLargeError(
                f"{format_bytes(int(program.memory))} on a worker are too little for the forward "
                f"field of {self._time_axis.steps:,} steps. The least that would do is "
                f"memory='{wanted}'. With {format_bytes(ample)}, nothing is computed twice."
            )
        largest = block.context.collectives.all_reduce(block.space.largest_array, np.minimum)
        most = max(largest / sizes.change, 1)
        return checkpoint_schedule.choose(
            self._steps, program.memory / program.sharing, sizes, most
        )

    def _state(self) -> list[Piece]:
        """The block's cells of the shot's wave, where they are now."""
        pieces = map(self._block.own, state_of(self._block.scheme))
        return [own for own in pieces if own.box.size]

    def _copy(self, number: int, saves: bool) -> None:
        """Save the wave's state in the slot `number`, or restore it. Slot 0 is the wave at rest."""
        block, state = self._block, self._state()
        if not number:
            for name in state_of(block.scheme):
                block.write(name, block.own(name).box, 0)
            return
        if number not in self._kept:
            empty = block.space.empty
            self._kept[number] = [Piece(b, empty(b.shape, data.dtype)) for b, data in state]
        pair = (state, self._kept[number])
        Copies(zip(*(pair if saves else pair[::-1]), strict=True), "state")()

    def _go_forward(self, phase: str, first: int, step: int, count: int) -> None:
        """Take a round of the shot. The ring buffer's first slot is for the step `first`."""
        slots = np.arange(count) + (step - first)
        self._block.feed(count, {SOURCE: self._emitted[step : step + count]}, slots)
        self._block.run(phase, count)
        self._done += count
        if self._residual is None:
            shot = self._gather.number
            record_round(self._block, self._record, step, count, shot, self._time_axis)

    def _come_back(self, residual: Reals, first: int, step: int, count: int) -> None:
        """Take a round of the adjoint, which reads the ring buffer backwards."""
        slots = self._steps - 1 - first - np.arange(step, step + count)
        self._block.feed(count, {RESIDUAL: residual[step : step + count]}, slots)
        self._block.run(ADJOINT, count)
        self._done += count

    def _steps_shown(self) -> int:
        """The share of all the work that is done, in steps of one pass."""
        return int(self._done / (self._forward_steps + self._steps) * self._time_axis.steps)

    def _adjoint_sources(self) -> Reals:
        """What the receivers emit in the adjoint run, by its step and the probe."""
        program, context, live = self._program, self._block.context, self._gather.live
        time_axis, records = self._time_axis, self._record.gather()[:-1, :-1]
        sources = np.zeros((self._steps, len(live) + 1), program.grid.dtype)
        if not context.link.rank:
            residual = np.where(live, self._data.T, np.float64(0))
            if program.subtracts:
                traces = traces_of(records, time_axis, self._gather.number, context.threads)
                residual = traces * live - residual
            self._misfit = 0.5 * float(np.square(residual).sum())
            self.scale = 2.0 ** math.frexp(np.abs(residual).max())[1]
            residual /= self.scale
            sources[:-1, :-1] = time_axis.transposed(residual, context.threads)[::-1]
        self.scale = float(broadcast(context, np.array([self.scale]))[0])
        return np.asarray(broadcast(context, sources))


def _on_model(image: Piece, grid: WaveGrid, folds: bool) -> Doubles:
    """A block's image on the model's nodes alone, as float64.

    If it `folds`, the layers are added to the sides: the transpose of extending the model.
    """
    inside, values = image.box & grid.model, np.asarray(image.data)
    if not folds:
        return values[inside.within(image.box)].astype(np.float64)
    for axis, (start, stop) in enumerate(inside.shift([-i for i in image.box.start]).spans):
        along = np.moveaxis(values, axis, 0)
        # The first axis makes the copy that the others work in.
        kept = along[start:stop].astype(np.float64, copy=not axis)
        for cell in (*range(start), *range(stop, len(along))):
            kept[0 if cell < start else -1] += along[cell]
        values = np.moveaxis(kept, 0, axis)
    return values
