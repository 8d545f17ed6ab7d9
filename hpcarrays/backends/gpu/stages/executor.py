"""Schemes on a device: a launch for each operation, recorded once for all rounds."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from hpcarrays.backends.gpu.arrays import upload
from hpcarrays.backends.gpu.device import Device, open_device
from hpcarrays.backends.gpu.space import DeviceMessage
from hpcarrays.backends.gpu.stages.source import points_source, prepared, stage_source
from hpcarrays.backends.kernel_axes import bounds_on_three_axes, on_three_axes
from hpcarrays.backends.staged.points import map_tables, probes_in, shares_in
from hpcarrays.backends.staged.storage import Stored
from hpcarrays.backends.staged.work import Holdings, Work, first_columns, totals_of
from hpcarrays.errors import UnavailableError
from hpcarrays.grid.box import Box
from hpcarrays.ir.formula import Formula
from hpcarrays.ir.scheme import Deposit, Operation, Sampling, Scheme, Stage, Transfer
from hpcarrays.passes.multiply_adds import slot_values

_GROUPS_PER_UNIT = 16
_SHORTEST_SEGMENT = 8  # planes; a queue is filled anew for each segment

_Launch = tuple[Any, int, int, list[Any]]


class GpuEngine:
    def __init__(self, scheme: Scheme, backend: str) -> None:
        self.name, self._dtype = backend, scheme.dtype
        self._device = device = open_device(backend)
        adds_up = any(getattr(each, "totals", ()) for step in scheme.cycle for each in step)
        if (adds_up or scheme.dtype == "float64") and not device.has_float64:
            raise UnavailableError(
                f"{device.name} lacks float64, which this needs. Use another, or backend='cpu'."
            )
        self.alignment = 128 // np.dtype(scheme.dtype).itemsize
        # A power of two, since a group is cut into rows, and halved to add up its totals.
        self._threads = min(256, 1 << device.group_threads.bit_length() - 1)
        self._given: dict[Operation, tuple[list[Any], int]] = {}
        self._rolling: dict[tuple[Stage, int], DeviceMessage] = {}
        self._tables: dict[object, tuple[list[Any], int]] = {}

    def round_steps(self, shape: tuple[int, ...]) -> int:
        return 32

    def prepare(self, held: Holdings, works: Sequence[Work], threads: int) -> Callable[[], Any]:
        device, names = self._device, totals_of(works)
        launches, adding, rows, rolls = [], [], 0, []
        for (operation, step, _, parts), column in zip(works, first_columns(works), strict=True):
            rolling = held.rolling(operation) if parts else []
            if rolling and isinstance(operation, Stage):
                rolls.append((self._rolling_table(held, operation, step), step, rolling))
            for box in parts:
                if isinstance(operation, Transfer):
                    launches.append(self._transfer(held, operation, box))
                elif not isinstance(operation, Stage):
                    launches.append(self._points(held, operation, step, box))
                else:
                    launches.append(launch := self._stage(held, operation, box))
                    if rolling:
                        launch[3][len(operation.fields)] = rolls[-1][0].memory
                    if operation.totals:
                        adding.append((launch, rows * len(names) + column))
                        rows += launch[1]
        totals = DeviceMessage(device, 8 * rows * len(names))
        if adding:
            totals.host[:] = 0
            device.write(totals.memory, 0, totals.host)
            device.finish()
        for (*_, args), first in adding:
            args += [totals.memory, np.int64(first), np.int64(len(names))]
        launches = [launch for launch in launches if launch[1]]

        def launch_all() -> None:
            for launch in launches:
                device.launch(*launch)

        recorded = device.record(launch_all) if launches else launch_all

        def run() -> Any:
            for table, step, rolling in rolls:
                for position, stored in rolling:
                    table.host.view(np.int64)[4 * position] = stored.origin_at(held.slots[step])
                device.write(table.memory, 0, table.host)
            recorded()
            if adding:
                device.read(totals.memory, 0, totals.host)
                device.finish()
            return totals.host.view(np.float64).reshape(rows, len(names))

        return run

    def _transfer(self, held: Holdings, transfer: Transfer, box: Box) -> _Launch:
        if transfer not in self._given:
            fields, maps = (
                [held.fields[n] for n in transfer.ends],
                map_tables(transfer, self._dtype),
            )
            tables = [upload(self._device, table).memory for each in maps for table in each[2:]]
            numbers = map(np.int64, (*(each.start for each in maps), transfer.down))
            memory = [field.memory for field in fields]
            self._given[transfer] = [*memory, self._table(fields), *tables, *numbers], 0
        rows, threads = transfer.rows(box), min(self._threads, 64)
        args = [*self._given[transfer][0], *map(np.int64, bounds_on_three_axes(rows))]
        groups = math.prod(rows.shape[:-1]) * -(-rows.shape[-1] // threads)
        return _points_kernel(self._device, "transfer", self._dtype, threads), groups, threads, args

    def _stage(self, held: Holdings, stage: Stage, box: Box) -> _Launch:
        formula, threads = prepared(stage.update.formula), self._threads
        largest = tuple(total.largest for total in stage.totals)
        fields = [held.fields[name] for name in stage.fields]
        broadcast = frozenset(i for i, field in enumerate(fields) if not field.strides[-1])
        if stage not in self._given:
            table = self._table(fields, slot_values(formula, stage.update.scalars))
            self._given[stage] = [*(field.memory for field in fields), table], 0
        bounds = bounds_on_three_axes(box)
        planes, rows, cells = (
            stop - start for start, stop in zip(bounds, bounds[3:], strict=False)
        )
        # A thin layer's threads take more rows instead.
        across = min(1 << (cells - 1).bit_length(), 32 if rows > 1 else threads, threads)
        tiles = -(-rows // (threads // across)), -(-bounds[5] // across) - bounds[2] // across
        segments = -(-_GROUPS_PER_UNIT * self._device.units // (tiles[0] * tiles[1]))
        segment = max(-(-planes // segments), _SHORTEST_SEGMENT)
        args = [*self._given[stage][0], *map(np.int64, (*bounds, across, *tiles, segment))]
        groups = tiles[0] * tiles[1] * -(-planes // segment)
        kernel = _stage_kernel(self._device, formula, threads, largest, broadcast)
        return kernel, groups, threads, args

    def _points(
        self, held: Holdings, operation: Deposit | Sampling, step: int, box: Box
    ) -> _Launch:
        adds = isinstance(operation, Deposit)
        if operation not in self._given:
            fields = [held.fields[name] for name in operation.access.reads]
            if (key := (adds, operation.series)) not in self._tables:
                where = (shares_in, fields[0].live) if adds else (probes_in, held.own)
                host = where[0](operation.points, where[1], self._dtype)
                self._tables[key] = [upload(self._device, t).memory for t in host], len(host[0])
            tables, count = self._tables[key]
            series: Any = held.series[operation.series]
            memory = [*(field.memory for field in fields), series.memory]
            self._given[operation] = [*memory, self._table(fields), *tables], count
        given, count = self._given[operation]
        row = step * (len(operation.points.cells) if adds else count)
        args = [*given, *map(np.int64, (count, row, *bounds_on_three_axes(box)))]
        name, threads = "deposit" if adds else "sample", min(self._threads, 64)
        kernel = _points_kernel(self._device, name, self._dtype, threads)
        return kernel, -(-count // threads), threads, args

    def _table(self, fields: Iterable[Stored], scalars: bytes = b"") -> Any:
        return upload(self._device, _words(fields, scalars)).memory

    def _rolling_table(self, held: Holdings, stage: Stage, step: int) -> DeviceMessage:
        """It is written before each round, so that the recorded launches need not change."""
        if (stage, step) not in self._rolling:
            scalars = slot_values(prepared(stage.update.formula), stage.update.scalars)
            words = _words((held.fields[name] for name in stage.fields), scalars)
            table = self._rolling[stage, step] = DeviceMessage(self._device, words.nbytes)
            table.host[:] = words.view(np.uint8)
        return self._rolling[stage, step]


def _words(fields: Iterable[Stored], scalars: bytes) -> Any:
    places = [word for field in fields for word in (field.origin, *on_three_axes(field.strides))]
    return np.append(places, np.frombuffer(scalars, np.int64))


@functools.lru_cache(maxsize=256)
def _stage_kernel(
    device: Device,
    formula: Formula,
    threads: int,
    largest: tuple[bool, ...],
    broadcast: frozenset[int],
) -> Any:
    source = stage_source(formula, device.dialect, threads, largest, broadcast)
    return device.compile(source, "stage")


@functools.cache
def _points_kernel(device: Device, name: str, dtype: str, threads: int) -> Any:
    return device.compile(points_source(dtype, device.dialect, threads), name)
