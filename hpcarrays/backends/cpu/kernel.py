"""Running a compiled stencil on a block: its sweeps, each shared among threads."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from hpcarrays.backends.codegen.fusing import slot_values
from hpcarrays.backends.cpu.build import build
from hpcarrays.backends.cpu.memory import new_array, scratch
from hpcarrays.backends.cpu.structs import Grid, Sweep
from hpcarrays.backends.cpu.threads import CORES
from hpcarrays.backends.cpu.tiling import Tiler
from hpcarrays.backends.kernel import Problem, check_type
from hpcarrays.backends.pieces import Piece, unrolled
from hpcarrays.errors import BadTypeError
from hpcarrays.layout.box import Box, hull
from hpcarrays.layout.partition import Partition
from hpcarrays.progress import working

_WORK_PER_THREAD = 2**21  # cells times steps; less is done before another thread has woken


class CpuKernel:
    name = "cpu"

    def __init__(self, problem: Problem) -> None:
        self._domain, self._program = problem.domain, problem.update.program
        self._grid = grid = Grid(problem)
        self._built = build(problem.update.program, grid.on_axes(grid.reach, (0, 0))[1:])
        self._scalars = slot_values(self._built.program, problem.update.scalars)
        self._tiler = Tiler(self._built.program, self._built.shape)
        # Short rows are slow, so the last axis is the last to be cut.
        self._cut_costs = [sum(reach) for reach in grid.reach]
        self._cut_costs[problem.axes[-1]] *= 8

    def advance(
        self, fields: Sequence[Sequence[Piece]], box: Box, steps: int, room: Box, threads: int
    ) -> list[Any]:
        domain, program = self._domain, self._program
        fields = [
            [_native(check_type(p, t)) for p in f]
            for f, t in zip(fields, program.dtypes, strict=True)
        ]
        extent = self._grid.on_axes(box.shape, 1)[1:]
        sweeps = -(-steps // (1 if domain.single_step else self._tiler.steps_per_sweep(extent)))
        left = [steps * i // sweeps for i in range(sweeps, -1, -1)]
        targets = list(domain.targets(box, left[1:]))

        # The first sweep fills new arrays, and the others work in place on ever less of them.
        whole = hull([room, *targets])
        updated = len(program.outputs)
        results = [Piece(whole, new_array(whole.shape, t)) for t in program.dtypes[:updated]]
        with CORES.claim():
            for i, target in enumerate(targets):
                taken = left[i] - left[i + 1]
                with working(self.name, box.size * taken):
                    self._sweep(fields, results, target, taken, i > 0, threads)
                fields[:updated] = [[result.view(target)] for result in results]
        return [result.view(room).data for result in results]

    def _sweep(
        self,
        fields: Sequence[Sequence[Piece]],
        results: Sequence[Piece],
        target: Box,
        steps: int,
        in_place: bool,
        threads: int,
    ) -> None:
        grid = self._grid
        threads = min(CORES.share(threads), target.size * steps // _WORK_PER_THREAD + 1)
        split = Partition.compact(target.shape, threads, self._cut_costs)
        runs = []
        for index in split:
            part = split.box(index).shift(target.start)
            window = part.grow(grid.reach, steps) & grid.stored
            sources = [unrolled(pieces, window, self._domain) for pieces in fields]
            for field in range(len(results) if in_place else 0):
                # What lies around a part is overwritten meanwhile, by other threads or by itself.
                rims = [p.copy(rim) for p in sources[field] for rim in (p.box & window).minus(part)]
                sources[field] = [results[field].view(part), *rims]
            owned, stored = (grid.on_axes(box.shape, 1)[1:] for box in (part, window))
            sweep = Sweep(steps, *self._tiler.tile(owned, stored, steps), in_place)
            runs.append(functools.partial(self._run, part, sweep, results, sources))
        CORES.run(runs, threads)

    def _run(
        self, part: Box, sweep: Sweep, targets: Sequence[Piece], sources: Sequence[Sequence[Piece]]
    ) -> None:
        memory = scratch()
        for job in self._grid.jobs(part, sweep, targets, sources):
            call = (job.buffer_info()[0], self._grid.packed, self._scalars)
            while (needed := self._built.advance(*call, memory.ctypes.data, len(memory))) > len(
                memory
            ):
                memory = scratch(needed)


def _native(piece: Piece) -> Piece:
    if not isinstance(piece.data, np.ndarray):
        raise BadTypeError(
            f"The chunk at {piece.box.start} is a {type(piece.data).__name__}, but its Dask array "
            "says NumPy. Correct the meta= of the call that made it."
        )
    return Piece(piece.box, piece.data.astype(piece.data.dtype.name, copy=False))
