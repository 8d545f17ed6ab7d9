"""One block of a scheme that marches in time, several steps to an exchange."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from hpcarrays.backends.choice import is_on_device
from hpcarrays.backends.staged.storage import rows_of
from hpcarrays.backends.staged.work import Engine, open_engine
from hpcarrays.grid.box import Box
from hpcarrays.grid.partition import Partition
from hpcarrays.ir.scheme import Deposit, Sampling, Scheme, Stage
from hpcarrays.plan import dependences as skew
from hpcarrays.runtime.block import Call, HeldBlock
from hpcarrays.runtime.stepping import round_seconds
from hpcarrays.runtime.teams.team import RankContext

# Rough seconds for one step of one cell, and the steps' worth of a pass over memory.
_CELL = {"cpu": 5e-10, "numpy": 5e-8}
_CELL_ON_DEVICE = 1e-11
_PASS = 1.5

_DEEPEST = 256


class StagedBlock(HeldBlock):
    """Between two calls, the block's own cells are all at one step.

    Attributes
    ----------
    depth
        The most steps that one call can take.
    sampled
        For each sampled series, the numbers of the points that are this block's.
    """

    def __init__(
        self,
        context: RankContext,
        scheme: Scheme,
        backend: str,
        partition: Partition,
        depth: int | None,
    ) -> None:
        engine, phases = open_engine(scheme, backend), range(scheme.period)
        # Unlike processors may choose differently.
        mine = depth or _choose_depth(context, scheme, engine, partition)
        self.depth = int(context.collectives.all_reduce(min(mine, _DEEPEST), np.minimum))
        # A lone block reads in any round what it does in one cycle.
        steps = self.depth if len(partition) > 1 or scheme.periodic else len(phases)
        courses = range(scheme.courses)
        rounds = [scheme.operations(n, steps, course) for course in courses for n in phases]
        super().__init__(context, scheme, engine, partition, rounds)

        self.sampled = {name: p.within(self.box) for name, p in scheme.series(Sampling).items()}
        columns = {name: len(points.cells) for name, points in scheme.series(Deposit).items()}
        columns |= {name: len(numbers) for name, numbers in self.sampled.items()}
        row = self.depth * np.dtype(scheme.dtype).itemsize
        with self.space.lane(True):
            series = {name: self.space.message(row * count) for name, count in columns.items()}
            self._routes = [self.route(self._plan, scheme.state(course)) for course in courses]
        self._held = self._held._replace(series=series, slots=np.zeros(self.depth, int))
        self._rows = {name: rows_of(series[name], scheme.dtype, n) for name, n in columns.items()}
        self._round = functools.lru_cache(32)(self._prepare_round)

    def advance(
        self, first: int, steps: int, given: Mapping[str, Any], course: int = 0, slots: Any = 0
    ) -> dict[str, Any]:
        """Take the steps from `first` on.

        `given` has each deposit's series, by step and point. The result has this block's part of
        each sampled one, and holds until the next call. `slots` are the copies of the rolling
        fields that the steps use.
        """
        series = self._held.series
        with self.space.lane(True):
            halves = self._round(first % self.scheme.period, steps, course)
            self._held.slots[:steps] = slots
            for name, values in given.items():
                self._rows[name][:steps] = values
            self.space.stage_in(series[name] for name in given)
        self.perform(self._routes[course], halves)
        with self.space.lane(True):
            self.space.stage_out(series[name] for name in self.sampled)
        return {name: self._rows[name][:steps] for name, own in self.sampled.items() if len(own)}

    def close(self) -> None:
        """Break the cycle through the cache, so that the buffers go with their last user."""
        del self._round

    def _prepare_round(self, phase: int, steps: int, course: int) -> list[Call]:
        works = self.works(self.scheme.operations(phase, steps, course))
        stages = [work.operation for work in works if isinstance(work.operation, Stage)]
        name = max(stages, key=lambda stage: stage.region.size).update.formula.name
        return self.prepare([work for work in works if work.parts], self.scheme.state(course), name)


def _choose_depth(
    context: RankContext, scheme: Scheme, engine: Engine, partition: Partition
) -> int:
    """Deeper halos save exchanges and passes over memory, but are computed twice."""
    sizes, name = tuple(map(max, partition.chunks)), engine.name
    most = engine.round_steps(sizes)
    middle = Box.of_spans((n // 2, n // 2 + 1) for n in scheme.shape)
    # How much wider the box of a step is than that of the next, along each axis.
    boxes = skew.needed([each.access for _, each in scheme.operations(0, 2)], middle)
    reach = [
        max(1, *(n - 1 for n in along)) / 2 for along in zip(*(b.shape for b in boxes), strict=True)
    ]
    cut = [
        (size, r * min(count - 1, 2))
        for size, r, count in zip(sizes, reach, partition.counts, strict=True)
    ]
    step = math.prod(sizes) * (_CELL_ON_DEVICE if is_on_device(name) else _CELL[name])
    fixed = round_seconds(context.link, name) + _PASS * step * (name == "cpu")

    def seconds(depth: int) -> float:
        return fixed / depth + step * math.prod(1 + (depth - 1) / 2 * r / n for n, r in cut)

    # A halo that is deeper than a block would come from further blocks too.
    most = min([most, *(max(int(size // r), 1) for size, r in cut if r)])
    return min(range(1, most + 1), key=seconds)
