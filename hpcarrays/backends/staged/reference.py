"""Schemes on the `numpy` back end: one operation at a time, as written."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from hpcarrays.backends.reference import evaluate_update
from hpcarrays.backends.staged.engine import Holdings, Work
from hpcarrays.backends.staged.points import shares_in
from hpcarrays.backends.staged.storage import rows_of
from hpcarrays.layout.box import Box
from hpcarrays.stencils.schemes import TAPS, TAPS_BEFORE, Deposit, Sampling, Scheme, Stage


class NumpyEngine:
    name = "numpy"
    alignment = 1

    def __init__(self, scheme: Scheme) -> None:
        self._dtype = scheme.dtype

    def round_steps(self, shape: tuple[int, ...]) -> int:
        return 2

    def prepare(self, held: Holdings, works: Sequence[Work], threads: int) -> Callable[[], None]:
        calls: list[Callable[[], None]] = []
        for operation, step, _, parts in works:
            for box in parts:
                if isinstance(operation, Stage):
                    calls.append(functools.partial(_run_stage, held, operation, box))
                elif isinstance(operation, Deposit):
                    calls.append(self._deposit(held, operation, step, box))
                else:
                    calls.append(self._sampling(held, operation, step, box))

        def run() -> None:
            with np.errstate(all="ignore"):
                for call in calls:
                    call()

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


def _run_stage(held: Holdings, stage: Stage, box: Box) -> None:
    fields = [held.fields[name] for name in stage.fields]
    results = evaluate_update(stage.update, lambda i, offset: fields[i].view(box.shift(offset)))
    # One result may be a view of a field that another replaces.
    for field, result in zip(fields, [np.array(result) for result in results], strict=False):
        field.view(box)[...] = result
