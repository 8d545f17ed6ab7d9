"""Schemes on the `numpy` back end: one operation at a time, as written."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpcarrays.backends.reference import evaluate_update
from hpcarrays.backends.staged.points import shares_in
from hpcarrays.backends.staged.storage import rows_of
from hpcarrays.backends.staged.work import Holdings, Work, first_columns, totals_of
from hpcarrays.grid.box import Box
from hpcarrays.ir.scheme import TAPS, TAPS_BEFORE, Deposit, Sampling, Scheme, Stage, Transfer


class NumpyEngine:
    name = "numpy"
    alignment = 1

    def __init__(self, scheme: Scheme) -> None:
        self._dtype = scheme.dtype

    def round_steps(self, shape: tuple[int, ...]) -> int:
        return 2

    def prepare(self, held: Holdings, works: Sequence[Work], threads: int) -> Callable[[], Any]:
        calls: list[Callable[[], None]] = []
        totals = np.zeros(len(totals_of(works)))
        for (operation, step, _, parts), column in zip(works, first_columns(works), strict=True):
            for box in parts:
                if isinstance(operation, Stage):
                    own = totals[column:]
                    calls.append(functools.partial(_run_stage, held, operation, step, box, own))
                elif isinstance(operation, Transfer):
                    calls.append(functools.partial(_run_transfer, held, operation, box))
                elif isinstance(operation, Deposit):
                    calls.append(self._deposit(held, operation, step, box))
                else:
                    calls.append(self._sampling(held, operation, step, box))

        def run() -> Any:
            totals[:] = 0
            with np.errstate(all="ignore"):
                for call in calls:
                    call()
            return totals

        return run

    def _deposit(self, held: Holdings, deposit: Deposit, step: int, box: Box) -> Callable[[], None]:
        cells, starts, points, weights = shares_in(deposit.points, box, self._dtype)
        index = tuple((cells[:, :: 1 if len(box.start) == 3 else 2] - box.start).T)
        owners = np.repeat(np.arange(len(cells)), np.diff(starts))
        values = rows_of(held.series[deposit.series], self._dtype, len(deposit.points.cells))[step]
        field, scale = (held.fields[name].view(box) for name in (deposit.field, deposit.scale))

        def run() -> None:
            field[index] += scale[index] * np.bincount(owners, weights * values[points], len(cells))

        return run

    def _sampling(
        self, held: Holdings, sampling: Sampling, step: int, box: Box
    ) -> Callable[[], None]:
        points = sampling.points
        mine, here = points.within(held.own), points.within(box)
        if not len(here):
            return lambda: None
        values = rows_of(held.series[sampling.series], self._dtype, len(mine))[step]
        window = box.grow(sampling.access.reads[sampling.field])
        around = np.lib.stride_tricks.sliding_window_view(
            held.fields[sampling.field].view(window), (TAPS,) * len(box.start)
        )
        index = tuple((points.cells[here] - TAPS_BEFORE - window.start).T)

        def run() -> None:
            sums = around[index]
            for axis in reversed(range(len(box.start))):
                weights = points.weights[here, axis].T
                sums = functools.reduce(np.add, map(np.multiply, weights, sums.T)).T
            values[np.searchsorted(mine, here)] = sums

        return run


def _run_stage(
    held: Holdings, stage: Stage, step: int, box: Box, totals: NDArray[np.float64]
) -> None:
    fields = [held.fields[name] for name in stage.fields]
    slot = held.slots[step]
    results = evaluate_update(stage.update, lambda i, by: fields[i].view(box.shift(by), slot))
    if stage.totals:
        for column, (total, result) in enumerate(zip(stage.totals, results, strict=True)):
            operation: np.ufunc = np.maximum if total.largest else np.add
            cells = np.broadcast_to(result, box.shape)
            totals[column] = operation.reduce(cells, None, np.float64, initial=totals[column])
        return
    # One result may be a view of a field that another replaces.
    for field, result in zip(fields, list(map(np.array, results)), strict=False):
        field.view(box, slot)[...] = result


def _run_transfer(held: Holdings, transfer: Transfer, box: Box) -> None:
    if not (targets := transfer.targets(box)).size:
        return
    (target, source), read = (held.fields[name] for name in transfer.ends), transfer.sources(box)
    values = source.view(read)
    for axis, (each, span) in enumerate(zip(transfer.maps, transfer.rows(box).spans, strict=True)):
        taps = np.moveaxis(values, axis, -1)[..., each.sources[slice(*span)] - read.start[axis]]
        values = np.moveaxis((taps * each.weights[slice(*span)]).sum(-1), -1, axis)
    target.view(targets)[...] = values if transfer.down else target.view(targets) + values
