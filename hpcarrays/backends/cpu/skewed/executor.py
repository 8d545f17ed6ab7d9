"""Schemes on the `cpu` back end: a round's work, in leaning tiles that stay in the cache."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hpcarrays.backends.cores import CORES
from hpcarrays.backends.cpu.compiler import find_compiler
from hpcarrays.backends.cpu.skewed.source import build_driver, build_stage
from hpcarrays.backends.cpu.skewed.totals import Tally
from hpcarrays.backends.kernel_axes import bounds_on_three_axes, on_three_axes
from hpcarrays.backends.staged.points import map_tables, probes_in, shares_in, steady_runs
from hpcarrays.backends.staged.storage import Stored, varying_axes
from hpcarrays.backends.staged.work import Holdings, Work, first_columns, totals_of
from hpcarrays.ir.scheme import Deposit, Operation, Sampling, Scheme, Stage, Transfer
from hpcarrays.passes.multiply_adds import slot_values
from hpcarrays.plan.tiles import tiles_for
from hpcarrays.tracing.recording import span

_WORK_PER_THREAD = 2**19  # cells times operations; less is done before another thread has woken
_LINE = 8  # words in a cache line
_SEEN: set[tuple[Any, ...]] = set()  # Builds that are done, and so not worth waking threads for.


class CpuEngine:
    name = "cpu"

    def __init__(self, scheme: Scheme) -> None:
        self._scheme, compiler = scheme, find_compiler()
        self._itemsize = np.dtype(scheme.dtype).itemsize
        self.alignment = 64 // self._itemsize
        stages = [each for step in scheme.cycle for each in step if isinstance(each, Stage)]
        kinds = {
            stage: (
                stage.update.formula,
                tuple(varying_axes(scheme.fields[name])[-1] for name in stage.fields),
                tuple(total.largest for total in stage.totals),
            )
            for stage in stages
        }
        builds: set[tuple[Any, ...]] = {(build_stage, *kind) for kind in kinds.values()}
        builds.add((build_driver, scheme.dtype))
        if new := builds - _SEEN:
            jobs = [functools.partial(build, *args, compiler) for build, *args in new]
            with span("compile", "stages"):
                CORES.run(jobs, min(os.cpu_count() or 1, 4))
            _SEEN.update(new)
        self._driver = build_driver(scheme.dtype, compiler)
        self._built = {stage: build_stage(*kind, compiler) for stage, kind in kinds.items()}
        self._calls: dict[tuple[Operation, int], tuple[int, int, Any]] = {}
        self._tables: dict[object, tuple[Any, ...]] = {}

    def round_steps(self, shape: tuple[int, ...]) -> int:
        return 8 if len(shape) == 3 else 32

    def prepare(self, held: Holdings, works: Sequence[Work], threads: int) -> Callable[[], Any]:
        """The structs are those of `cpu/templates/round.c`."""
        cells = sum(part.size for work in works for part in work.parts)
        names = totals_of(works)
        if not cells:
            return lambda: np.zeros(len(names))
        threads = min(threads, cells // _WORK_PER_THREAD + 1)
        tiles = tiles_for(works, self._itemsize, self.alignment, threads)
        cuts, bands, wedges = tiles.cuts, tiles.bands, tiles.wedges
        counts, spans = [along.shape[1] - 1 for along in cuts[1:]], bands + wedges
        starts = [(table.ctypes.data, table.strides[0]) for table in cuts]
        entries, rolls, finishes = [], [], []
        columns = first_columns(works)
        totals = np.zeros((max(len(work.parts) for work in works), len(names)))
        coming = self._coming(held, works, cuts[0])
        for number, (operation, step, _, parts) in enumerate(works):
            rolling = held.rolling(operation) if parts else []
            key = operation, step if rolling or isinstance(operation, Deposit | Sampling) else 0
            if parts and key not in self._calls:
                function, arguments = self._call(held, operation, step)
                self._calls[key] = function, arguments.ctypes.data, arguments
            rolls += [(self._calls[key][2], step, *each) for each in rolling]
            rows = [first + number * stride for first, stride in starts]
            for part, results in zip(parts, totals[:, columns[number] :], strict=False):
                address = 0
                if isinstance(operation, Stage) and operation.totals:
                    tally = Tally(operation, part, counts[1] > 1, results)
                    finish = self._built[operation][1].finish
                    # The reference also keeps the tally, whose address is in the plan.
                    finishes.append(functools.partial(finish, ctypes.byref(tally)))
                    address = ctypes.addressof(tally)
                call = *self._calls[key][:2], address, *coming.get(number, (0, 0, 0))
                entries.append((*bounds_on_three_axes(part), *rows, *call))
        table = np.array(entries, np.int64)
        lines = counts[0] * counts[1]
        progress = np.zeros((len(spans), (lines + 1) * _LINE), np.int64)
        common = *counts, len(table), table.ctypes.data
        plans = [
            np.array([*ends, *common, done.ctypes.data], np.int64)
            for ends, done in zip(spans, progress, strict=True)
        ]
        sweeps = [functools.partial(self._driver.sweep, plan.ctypes.data) for plan in plans]
        phases = (
            [sweeps[: len(bands)], sweeps[len(bands) :]]
            if wedges
            else [sweeps * min(threads, lines)]
        )
        kept = [self, held, cuts, table, plans]

        def run(kept: object = kept) -> Any:
            """The plan holds raw addresses. `kept` is here to keep what they point to."""
            progress[:] = totals[:] = 0
            for arguments, step, position, stored in rolls:
                arguments[3 * position] = _place(stored, held.slots[step])[0]
            for jobs in phases:
                CORES.run(jobs, threads)
            for finish in finishes:
                finish()
            return totals

        return run

    def _coming(self, held: Holdings, works: Sequence[Work], planes: Any) -> dict[int, list[int]]:
        """For some of the large stages, by number, a field to fetch for the next tile.

        Otherwise a tile's first stages would wait for memory, and its last ones leave that idle.
        """
        if planes.shape[1] < 4:
            return {}
        sizes = [work.box.size * isinstance(work.operation, Stage) for work in works]
        half = max(sizes) / 2
        large = [number for number, size in enumerate(sizes) if size > half]
        names = {name: 0 for number in large for name in works[number].operation.access.reads}
        fields = [held.fields[name] for name in names if self._scheme.fields[name].values is None]
        places = [_place(field) for field in fields if field.slots == 1]
        ahead = int(planes[0, 2] - planes[0, 1])
        return {
            number: [origin + ahead * plane, plane, row]
            for number, (origin, plane, row) in zip(reversed(large), places, strict=False)
        }

    def _call(self, held: Holdings, operation: Operation, step: int) -> tuple[int, Any]:
        """The address of an operation's function, and its arguments."""
        dtype = self._scheme.dtype
        if isinstance(operation, Stage):
            formula, library = self._built[operation]
            scalars = np.frombuffer(slot_values(formula, operation.update.scalars), np.int64)
            places = [word for name in operation.fields for word in _place(held.fields[name])]
            return _address(library.stage), np.array([*places, *scalars.tolist()], np.int64)
        if isinstance(operation, Transfer):
            maps = map_tables(operation, dtype)
            in_rows = steady_runs(maps[2], operation.down), maps[2].weights.T.copy()
            self._tables[operation] = maps, in_rows
            words = [word for name in operation.ends for word in _place(held.fields[name])]
            for start, *tables in maps:
                words += [start, len(tables[0]), *(table.ctypes.data for table in tables)]
            words += [*(table.ctypes.data for table in in_rows), operation.down]
            return _address(self._driver.transfer), np.array(words, np.int64)
        field, key = held.fields[operation.field], (type(operation), operation.series)
        if isinstance(operation, Deposit):
            if key not in self._tables:
                self._tables[key] = shares_in(operation.points, field.live, dtype)
            function, scale = self._driver.deposit, held.fields[operation.scale]
            columns = len(operation.points.cells)
        else:
            if key not in self._tables:
                self._tables[key] = probes_in(operation.points, held.own, dtype)
            function, scale, columns = self._driver.sample, field, len(self._tables[key][0])
        tables = list(self._tables[key])
        row = held.series[operation.series].host.ctypes.data + step * columns * self._itemsize
        words = [*_place(field), *_place(scale), row, len(tables[0])]
        words += [table.ctypes.data for table in tables]
        words += [scale.strides[-1]] if isinstance(operation, Deposit) else []
        return _address(function), np.array(words, np.int64)


def _place(stored: Stored, slot: int = 0) -> list[int]:
    """The address of the grid's first cell, and the bytes from plane to plane and row to row."""
    plane, row, _ = on_three_axes(stored.strides)
    size = stored.dtype.itemsize
    return [stored.memory.ctypes.data + stored.origin_at(slot) * size, plane * size, row * size]


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0
