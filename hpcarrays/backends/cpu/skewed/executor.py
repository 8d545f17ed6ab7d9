"""Running a round on the `cpu` back end, in skewed tiles that go through all of it in the cache."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from hpcarrays.backends.cores import CORES
from hpcarrays.backends.cpu.compiler import find_compiler
from hpcarrays.backends.cpu.skewed.arguments import ArgumentMaker, CArguments
from hpcarrays.backends.cpu.skewed.source import BuiltStage, build_driver, build_stage
from hpcarrays.backends.cpu.skewed.structs import BufferAddress, Entry, TilePlan
from hpcarrays.backends.cpu.skewed.totals import RowSums
from hpcarrays.backends.kernel_axes import KernelAxes
from hpcarrays.backends.staged.storage import Buffer
from hpcarrays.backends.staged.work import StageForm, Tables, Work, first_columns, totals_of
from hpcarrays.backends.strategy import Action, Parts
from hpcarrays.ir.folds import RECORD_WORDS
from hpcarrays.ir.operations import (
    Copy,
    Fill,
    Fold,
    Inject,
    Map,
    Operation,
    Pick,
    Put,
    Reduce,
    Sample,
    Stage,
    Transfer,
)
from hpcarrays.plan.cost import skewed_depth
from hpcarrays.plan.rounds import Rounds
from hpcarrays.plan.tiles import Tiles, tiles_for
from hpcarrays.tracing.recording import span

_WORK_PER_THREAD = 2**19  # cells times operations; less is done before another thread has woken
_LINE = 8  # words in a cache line
_BUILT: set[Hashable] = set()  # Builds that are done, and so not worth waking threads for.


class SkewedExecutor:
    """A scheme's C functions: one for each map and reduction, and a driver with the rest."""

    def __init__(self, rounds: Rounds) -> None:
        scheme, compiler = rounds.scheme, find_compiler()
        self._scheme, self._axes = scheme, KernelAxes(scheme.axes, len(scheme.shape))
        sizes = [np.dtype(field.dtype).itemsize for field in scheme.fields.values()]
        self._itemsize = max(sizes)
        self.deepest = skewed_depth(len(scheme.axes))

        calls = [call for name in rounds.steps for call in rounds.calls(name, 1)]
        stages = {
            operation: (operation.update.formula, operation.regroups, StageForm.of(scheme, call))
            for call in calls
            if isinstance(operation := call.operation, Stage)
        }
        has_points = any(isinstance(call.operation, Inject | Sample | Transfer) for call in calls)
        real = next(iter(scheme.fields.values())).dtype if has_points else None
        builds: dict[Hashable, Callable[[], object]] = {
            kind: functools.partial(build_stage, *kind, compiler) for kind in stages.values()
        }
        builds[real] = functools.partial(build_driver, real, compiler)
        if new := builds.keys() - _BUILT:
            with span("compile", "stages"):
                CORES.run([builds[kind] for kind in new], min(os.cpu_count() or 1, 4))
            _BUILT.update(new)
        self._driver = build_driver(real, compiler)
        self._stages: dict[Operation, BuiltStage] = {
            operation: build_stage(*kind, compiler) for operation, kind in stages.items()
        }
        # Cuts are rounded to it, so it would skew the tiles for nothing if it were any larger.
        self.alignment = max([64 // max(sizes), *(built.lanes for built in self._stages.values())])

    def on_block(self, tables: Tables) -> _TiledRounds:
        return _TiledRounds(self, tables)


class _TiledRounds:
    """Prepares one block's rounds. Operations that come again keep their arguments."""

    def __init__(self, executor: SkewedExecutor, tables: Tables) -> None:
        self._executor, self._tables, self._axes = executor, tables, executor._axes
        self._maker = ArgumentMaker(executor._driver, executor._axes, tables)
        self._arguments: dict[Hashable, CArguments] = {}

    def __call__(self, works: Sequence[Work], threads: int) -> Callable[[], Parts]:
        executor, axes = self._executor, self._axes
        totals = np.zeros((max((len(w.parts) for w in works), default=0), len(totals_of(works))))
        columns = dict(zip(map(id, works), first_columns(works), strict=True))
        # One whose parts are all done later still holds back those that depend on it.
        works = [work for work in works if work.box.size]
        if not (cells := sum([part.size for work in works for part in work.parts])):
            return lambda: totals
        threads = min(threads, cells // _WORK_PER_THREAD + 1)
        batches = axes.batches(self._tables.own)
        # Threads share each grid's tiles, unless each can have grids of the batch to itself.
        # A row's sum is carried from tile to tile, so the one row of a line can't be shared then.
        is_line = len(executor._scheme.axes) == 1
        sharers = 1 if batches >= threads or (is_line and totals.size) else threads
        accesses, form = [work.access for work in works], (executor._itemsize, executor.alignment)
        # Users' steps may have any number of fields. The tiles' sizes suit the solvers' few.
        whole = {b for work in works for b in work.buffers if all(b.strides)}
        buffers = len(whole) if executor._scheme.stepwise or executor._scheme.stencil else 1
        tiles = tiles_for(accesses, executor._scheme.axes, *form, sharers, buffers)

        entries, rings, tallies = [], [], []
        coming, cuts = (
            self._coming(works, tiles),
            [(c.ctypes.data, c.strides[0]) for c in tiles.cuts],
        )
        for number, work in enumerate(works):
            if not work.parts:
                continue
            function, given, _ = self._arguments_of(work)
            rings += [(given, work.step, *ring) for ring in _rings_of(work)]
            rows = tuple([first + number * stride for first, stride in cuts])
            for part, results in zip(work.parts, totals[:, columns[id(work)] :], strict=False):
                entry = Entry(bounds=axes.bounds(part), cuts=rows, run=function)
                entry.given, entry.coming = (
                    ctypes.addressof(given),
                    coming.get(number) or self._idle(work),
                )
                if isinstance(work.operation, Reduce):
                    tally = RowSums(work.operation, axes.bounds(part), tiles.cuts_rows, results)
                    tallies.append((executor._stages[work.operation].library.finish, tally))
                    entry.tally = ctypes.addressof(tally)
                elif isinstance(work.operation, Fold):
                    records = self._tables.series[work.operation.series].host.ctypes.data
                    entry.tally = records + 8 * RECORD_WORDS * work.step
                entries.append(entry)
        sweep = self._sweep((Entry * len(entries))(*entries), tiles, batches, threads, sharers)

        def run() -> Parts:
            if tallies:
                totals[:] = 0
            for given, step, position, buffer in rings:
                given.fields[position] = self._maker.place(buffer, self._tables.ring[step])
            sweep()
            for finish, tally in tallies:
                finish(ctypes.byref(tally))
            return totals

        return run

    def _sweep(
        self, entries: ctypes.Array[Entry], tiles: Tiles, batches: int, threads: int, sharers: int
    ) -> Action:
        """A call that takes every tile through the entries."""
        driver, spans = self._executor._driver, tiles.bands + tiles.wedges
        rows, cells = (along.shape[1] - 1 for along in tiles.cuts[1:])
        is_line = len(self._executor._scheme.axes) == 1
        progress = np.zeros((len(spans), (1 if is_line else rows * cells + 1) * _LINE), np.int64)
        plans = [
            TilePlan(
                first=first,
                tiles=(1, 1, last) if is_line else (last, rows, cells),
                count=len(entries),
                entries=ctypes.addressof(entries),
                progress=done.ctypes.data,
                batch=batches,
            )
            for (first, last), done in zip(spans, progress, strict=True)
        ]
        if threads == batches == 1:
            # It takes a few microseconds less, which is all that a small grid's round takes.
            alone = functools.partial(driver.sweep_alone, ctypes.byref(plans[0]))
            vars(alone)["kept"] = entries, tiles
            return alone
        function = (
            driver.sweep_batch if sharers == 1 else driver.sweep_line if is_line else driver.sweep
        )
        jobs = [functools.partial(function, ctypes.byref(plan)) for plan in plans]
        if tiles.wedges:
            phases = [jobs[: len(tiles.bands)], jobs[len(tiles.bands) :]]
        else:
            phases = [
                jobs * min(threads, batches if sharers == 1 else 1 if is_line else rows * cells)
            ]

        def run(kept: object = (entries, tiles)) -> None:
            """The plans hold raw addresses. `kept` is here to keep what they point to."""
            for batch in range(batches) if sharers > 1 else [batches]:
                progress[:] = 0
                for plan in plans:
                    plan.batch = batch
                for phase in phases:
                    CORES.run(phase, threads)

        return run

    def _coming(self, works: Sequence[Work], tiles: Tiles) -> dict[int, BufferAddress]:
        """For some of the large maps, by number, a buffer to fetch for the next tile.

        Otherwise a tile's first operations would wait for memory, and its last ones leave it idle.
        """
        planes = tiles.cuts[0]
        if planes.shape[1] < 4:
            return {}
        sizes = [work.box.size * isinstance(work.operation, Stage) for work in works]
        half = max(sizes) / 2
        large = [number for number, size in enumerate(sizes) if size > half]
        buffers = dict.fromkeys(buffer for number in large for buffer in works[number].buffers)
        places = [self._maker.place(b) for b in buffers if b.copies == 1 and all(b.strides)]
        for place in places:
            place.origin += int(planes[0, 2] - planes[0, 1]) * place.plane
        return dict(zip(reversed(large), places, strict=False))

    def _idle(self, work: Work) -> BufferAddress:
        """What a stage fetches if it has nothing to: cells that it reads anyway.

        An address that is not mapped would have the processor search its page tables each time.
        """
        return self._maker.place(work.buffers[0]) if work.buffers else BufferAddress()

    def _arguments_of(self, work: Work) -> CArguments:
        operation = work.operation
        has_series = isinstance(operation, Inject | Sample | Put | Pick)
        by_step = has_series or self._tables.slots or _rings_of(work)
        key = operation, work.reads, work.writes, work.step if by_step else 0
        if key not in self._arguments:
            self._arguments[key] = self._make(operation, work)
        return self._arguments[key]

    def _make(self, operation: Operation, work: Work) -> CArguments:
        match operation:
            case Map() | Reduce() | Fold():
                return self._maker.stage(operation, work, self._executor._stages[operation])
            case Copy():
                return self._maker.copy(operation, work)
            case Put() | Pick():
                return self._maker.at_cells(operation, work)
            case Fill():
                return self._maker.fill(operation, work)
            case Transfer():
                return self._maker.transfer(operation, work)
            case Inject():
                return self._maker.inject(operation, work)
            case Sample():
                return self._maker.sample(operation, work)


def _rings_of(work: Work) -> list[tuple[int, Buffer]]:
    """Those of a work's buffers that are rings, each with its position."""
    return [(i, buffer) for i, buffer in enumerate(work.buffers) if buffer.copies > 1]
