"""One block of a scheme whose steps are sweeps, which its owner runs in any order."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from hpcarrays.backends.staged.work import open_engine, totals_of
from hpcarrays.grid.box import Box
from hpcarrays.grid.partition import Partition
from hpcarrays.ir.scheme import Operation, Scheme, Total
from hpcarrays.runtime.block import Call, HeldBlock
from hpcarrays.runtime.teams.team import RankContext

Totals = dict[Total, float]


class Sweep(NamedTuple):
    """`exchanged` are the fields whose halos it reads, and that no earlier sweep left filled."""

    operations: tuple[Operation, ...]
    exchanged: tuple[str, ...] = ()


class SweptBlock(HeldBlock):
    """It can outlive its run: `rejoin` puts it in the next. `scheme.cycle` has the `sweeps`."""

    def __init__(
        self,
        context: RankContext,
        scheme: Scheme,
        backend: str,
        partition: Partition,
        sweeps: Mapping[str, Sweep],
    ) -> None:
        self._sweeps = sweeps
        self._rounds = {name: [(0, each) for each in s.operations] for name, s in sweeps.items()}
        engine = open_engine(scheme, backend)
        super().__init__(context, scheme, engine, partition, list(self._rounds.values()))
        self._prepared: dict[str, tuple[list[Call], list[Total]]] = {}
        self._routes: dict[str, tuple[Call, Call]] = {}

    def rejoin(self, context: RankContext) -> None:
        self.context, self._routes = context, {}

    def boxes(self, sweep: str) -> list[Box]:
        """Where this block does each operation."""
        return [work.box for work in self.works(self._rounds[sweep])]

    def set(self, **numbers: float) -> None:
        """For fields that are the same in all cells."""
        cell = Box.of_shape((1,) * len(self.scheme.shape))
        with self.space.lane(True):
            for name in numbers.keys() & self.fields.keys():
                self.fields[name].write(cell, numbers[name])

    def run(self, sweep: str) -> Totals:
        """All blocks call it. Each gets its own part of the totals."""
        exchanged = self._sweeps[sweep].exchanged
        if sweep not in self._routes:
            with self.space.lane(True):
                plan = self._plan if self.alone else self.plan_for([self._rounds[sweep]])
                self._routes[sweep] = self.route(plan, exchanged)
                if sweep not in self._prepared:
                    works = self.works(self._rounds[sweep])
                    name = f"{sweep}, {'x'.join(map(str, self.scheme.shape))}"
                    self._prepared[sweep] = self.prepare(works, exchanged, name), totals_of(works)
        halves, totals = self._prepared[sweep]
        results = self.perform(self._routes[sweep], halves)
        return _folded(totals, np.vstack(results)) if totals else {}

    def combined(self, totals: Totals) -> dict[str, float]:
        """Over all blocks, in one all-reduce, by name."""
        if self.context.link.size > 1:
            totals = _folded(list(totals), self.context.collectives.all_gather([*totals.values()]))
        return {total.name: value for total, value in totals.items()}


def _folded(totals: list[Total], parts: np.ndarray) -> Totals:
    sums, largest = parts.sum(0).tolist(), parts.max(0, initial=0).tolist()
    return {
        t: most if t.largest else all_ for t, all_, most in zip(totals, sums, largest, strict=True)
    }
