"""One block of a scheme that stays in its buffers, from exchange to exchange.

own cells --> messages --> start ......................... finish --> halos --> the rest
                              all that needs no halo, in place
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from hpcarrays.backends.choice import is_on_device
from hpcarrays.backends.pieces import Copies, Piece
from hpcarrays.backends.space import open_space
from hpcarrays.backends.staged.engine import Holdings, Work, open_engine
from hpcarrays.backends.staged.storage import Stored, rows_of
from hpcarrays.layout import skew
from hpcarrays.layout.box import Box
from hpcarrays.layout.partition import Partition
from hpcarrays.resident.exchange import Exchange
from hpcarrays.resident.stepping import round_seconds
from hpcarrays.resident.teams.team import Seat
from hpcarrays.stencils.schemes import Deposit, Sampling, Scheme

# Rough seconds for one step of one cell, and the steps' worth of a pass over memory.
_CELL = {"cpu": 5e-10, "numpy": 5e-8}
_CELL_ON_DEVICE = 1e-11
_PASS = 1.5

_Call = Callable[[], None]


class StagedBlock:
    """Between two calls, the block's own cells are all at one step.

    Attributes
    ----------
    depth
        The most steps that one call can take.
    sampled
        For each sampled series, the numbers of the points that are this block's.
    """

    def __init__(
        self, seat: Seat, scheme: Scheme, backend: str, partition: Partition, depth: int | None
    ) -> None:
        self._seat, self._scheme, self._grid = seat, scheme, Box.of_shape(scheme.shape)
        self.space, self.engine = open_space(backend), open_engine(scheme, backend)
        index = partition.index(seat.link.rank)
        self.box = box = partition.box(index)
        # Unlike processors may choose differently.
        mine = depth or self._choose_depth(partition)
        self.depth = int(seat.collectives.all_reduce(min(mine, 256), np.minimum))
        # A lone block reads in any round what it does in one cycle.
        steps = self.depth if len(partition) > 1 else len(scheme.cycle)
        rounds = [self._accesses(phase, steps) for phase in range(len(scheme.cycle))]
        boxes = {name: field.box for name, field in scheme.fields.items()}
        self._plan = plan = skew.RoundPlan(rounds, boxes, partition)

        self.sampled = {name: p.within(box) for name, p in scheme.series(Sampling).items()}
        columns = {name: len(points.cells) for name, points in scheme.series(Deposit).items()}
        columns |= {name: len(numbers) for name, numbers in self.sampled.items()}
        row = self.depth * np.dtype(scheme.dtype).itemsize
        with self.space.lane(True):
            fields = {
                name: Stored.allocate(
                    self.space, field, room, scheme.dtype, self.engine.alignment, i
                )
                for i, (name, field) in enumerate(scheme.fields.items())
                if (room := plan.room(index, i)).size
            }
            series = {name: self.space.message(row * count) for name, count in columns.items()}
            self._held = Holdings(box, fields, series)
            self._send, self._receive = self._route(scheme.changing)
        self._rows = {name: rows_of(series[name], scheme.dtype, n) for name, n in columns.items()}
        self._round = functools.lru_cache(8)(self._prepare_round)

    def own(self, field: str) -> Piece:
        """The block's cells of a field, in `space`. There may be none."""
        box = self.box & self._scheme.fields[field].box
        if not box.size:
            return Piece(box, np.zeros(box.shape, self._scheme.dtype))
        return Piece(box, self._held.fields[field].view(box))

    def write(self, field: str, box: Box, values: Any) -> None:
        """Set some of the block's own cells, from the host."""
        if box.size:
            with self.space.lane(True):
                self._held.fields[field].write(box, values)

    def share(self, *fields: str) -> None:
        """Fill the halos of written fields that no step changes. All blocks call it."""
        with self.space.lane(True):
            for call in self._route(fields):
                call()

    def advance(self, first: int, steps: int, given: Mapping[str, Any]) -> dict[str, Any]:
        """Take the steps from `first` on.

        `given` has each deposit's series, by step and point. The result has this block's part of
        each sampled one, and holds until the next call.
        """
        self._seat.link.check()
        series = self._held.series
        with self.space.lane(True):
            inner, rest = self._round(first % len(self._scheme.cycle), steps)
            for name, values in given.items():
                self._rows[name][:steps] = values
            self.space.stage_in(series[name] for name in given)
            self._send()
        with self.space.lane(False):
            inner()
        with self.space.lane(True):
            self._receive()
            rest()
            self.space.stage_out(series[name] for name in self.sampled)
        return {name: self._rows[name][:steps] for name, own in self.sampled.items() if len(own)}

    def close(self) -> None:
        """Break the cycle through the cache, so that the buffers go with their last user."""
        del self._round

    def _route(self, names: Collection[str]) -> tuple[_Call, _Call]:
        """The calls that start an exchange of some fields, and that finish it."""
        numbered = dict(enumerate(self._scheme.fields))
        dtypes = {i: np.dtype(self._scheme.dtype) for i, name in numbered.items() if name in names}
        exchange = Exchange(self._seat.link, self.space, self._plan, dtypes)
        fields = self._held.fields
        pack = Copies((fields[numbered[i]].piece, piece) for i, piece in exchange.outgoing)
        unpack = Copies((piece, fields[numbered[i]].piece) for i, piece in exchange.incoming)

        def send() -> None:
            pack()
            exchange.start()

        def receive() -> None:
            exchange.finish()
            unpack()

        return send, receive

    def _accesses(self, phase: int, steps: int) -> list[skew.Access]:
        return [each.access for _, each in self._scheme.operations(phase, steps)]

    def _prepare_round(self, phase: int, steps: int) -> tuple[_Call, _Call]:
        accesses, alone = self._accesses(phase, steps), self.box == self._grid
        boxes = [a.region for a in accesses] if alone else skew.needed(accesses, self.box)
        operations = zip(self._scheme.operations(phase, steps), boxes, strict=True)
        works = [Work(each, step, box, ()) for (step, each), box in operations if box.size]
        accesses = [work.access for work in works]
        inner = skew.inner(accesses, self.box, self._grid, self._scheme.changing)
        pairs = list(zip(works, inner, strict=True))
        first = [work._replace(parts=[box] * bool(box.size)) for work, box in pairs]
        then = [] if alone else [w._replace(parts=w.box.minus(box)) for w, box in pairs]
        prepare, threads = self.engine.prepare, self._seat.threads
        return prepare(self._held, first, threads), prepare(self._held, then, threads)

    def _choose_depth(self, partition: Partition) -> int:
        """Deeper halos save exchanges and passes over memory, but are computed twice."""
        sizes, name = tuple(map(max, partition.chunks)), self.engine.name
        most = self.engine.round_steps(sizes)
        middle = Box.of_spans((n // 2, n // 2 + 1) for n in self._scheme.shape)
        # How much wider the box of a step is than that of the next, along each axis.
        boxes = skew.needed(self._accesses(0, 2), middle)
        reach = [
            max(1, *(n - 1 for n in along)) / 2
            for along in zip(*(b.shape for b in boxes), strict=True)
        ]
        cut = [
            (size, r * min(count - 1, 2))
            for size, r, count in zip(sizes, reach, partition.counts, strict=True)
        ]
        step = math.prod(sizes) * (_CELL_ON_DEVICE if is_on_device(name) else _CELL[name])
        fixed = round_seconds(self._seat.link, name) + _PASS * step * (name == "cpu")

        def seconds(depth: int) -> float:
            return fixed / depth + step * math.prod(1 + (depth - 1) / 2 * r / n for n, r in cut)

        # A halo that is deeper than a block would come from further blocks too.
        most = min([most, *(max(int(size // r), 1) for size, r in cut if r)])
        return min(range(1, most + 1), key=seconds)
