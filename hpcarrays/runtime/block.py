"""A block's part of a scheme's fields, their exchanges, and its work around one.

own cells --> messages --> start ......................... finish --> halos --> the rest
                              all that needs no halo, in place
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from hpcarrays.backends.pieces import Copies, Piece
from hpcarrays.backends.space import open_space
from hpcarrays.backends.staged.storage import Stored
from hpcarrays.backends.staged.work import Engine, Holdings, Work, effort_of
from hpcarrays.grid.box import Box
from hpcarrays.grid.partition import Partition
from hpcarrays.ir.scheme import Operation, Scheme, Transfer
from hpcarrays.plan import dependences as skew
from hpcarrays.runtime.exchange import Exchange
from hpcarrays.runtime.teams.team import RankContext
from hpcarrays.tracing import recording

Call = Callable[[], Any]
Round = Sequence[tuple[int, Operation]]
"""Operations, each with its step, that need one exchange."""


class HeldBlock:
    """It has room for any of `rounds`."""

    def __init__(
        self,
        context: RankContext,
        scheme: Scheme,
        engine: Engine,
        partition: Partition,
        rounds: Sequence[Round],
    ) -> None:
        self.context, self.scheme, self.engine, self.partition = context, scheme, engine, partition
        self.space, index = open_space(engine.name), partition.index(context.link.rank)
        self.box = partition.box(index)
        self._grid = Box.of_spans(
            (-size - 2**20, 2**20 + 2 * size) if axis in scheme.periodic else (0, size)
            for axis, size in enumerate(scheme.shape)
        )
        self._plan = self.plan_for(rounds)
        with self.space.lane(True):
            self.fields = {
                name: Stored.allocate(self.space, field, room, scheme.dtype, engine.alignment, i)
                for i, (name, field) in enumerate(scheme.fields.items())
                if (room := self._plan.room(index, i)).size
            }
        self._held = Holdings(self.box, self.fields, {})

    @property
    def alone(self) -> bool:
        """Whether it has no halos."""
        return self.box == self._grid

    def own(self, field: str) -> Piece:
        """The block's cells of a field, in `space`. There may be none."""
        box = self.box & self.scheme.fields[field].box
        if not box.size:
            return Piece(box, np.zeros(box.shape, self.scheme.dtype))
        return Piece(box, self.fields[field].view(box))

    def roll(self, field: str, slots: int) -> None:
        """Give a field that many copies, before any work on it is prepared."""
        number, scheme = list(self.scheme.fields).index(field), self.scheme
        room = self._plan.room(self.partition.index(self.context.link.rank), number)
        form = scheme.dtype, self.engine.alignment, number, slots
        with self.space.lane(True):
            self.fields[field] = Stored.allocate(self.space, scheme.fields[field], room, *form)

    def write(self, field: str, box: Box, values: Any) -> None:
        """Set some of the block's own cells, from the host."""
        if box.size:
            with self.space.lane(True):
                self.fields[field].write(box, values)

    def share(self, *fields: str) -> None:
        """Fill all halos of fields that then stay as they are. All blocks call it."""
        with self.space.lane(True):
            for call in self.route(self._plan, fields):
                call()

    def plan_for(self, rounds: Sequence[Round]) -> skew.RoundPlan:
        accesses = [[each.access for _, each in operations] for operations in rounds]
        boxes = {name: field.box for name, field in self.scheme.fields.items()}
        return skew.RoundPlan(accesses, boxes, self.partition, self.scheme.periodic)

    def route(self, plan: skew.RoundPlan, names: Collection[str]) -> tuple[Call, Call]:
        """The calls that start an exchange of some fields, and that finish it."""
        if self.alone or not names:
            return _nothing, _nothing
        scheme, numbered = self.scheme, dict(enumerate(self.scheme.fields))
        dtypes = {i: np.dtype(scheme.dtype) for i, name in numbered.items() if name in names}
        exchange = Exchange(self.context.link, self.space, plan, dtypes)
        index = self.partition.index(self.context.link.rank)

        def to_halos(field: int, piece: Piece, itself: bool) -> list[tuple[Piece, Piece]]:
            stored = self.fields[numbered[field]]
            read = stored.piece.view(plan.room(index, field) & stored.live)
            shifts = skew.images(piece.box, read.box, scheme.shape, scheme.periodic)
            return [
                (Piece(piece.box.shift(s), piece.data), read) for s in shifts if itself or any(s)
            ]

        leaving = [(self.fields[numbered[i]].piece, piece) for i, piece in exchange.outgoing]
        for i in dtypes if scheme.periodic else ():
            if numbered[i] in self.fields:  # A block holds nothing of a field that lies elsewhere.
                leaving += to_halos(i, self.own(numbered[i]), False)
        pack = Copies(leaving, "pack")
        unpack = Copies(
            (pair for each in exchange.incoming for pair in to_halos(*each, True)), "unpack"
        )

        def send() -> None:
            pack()
            exchange.start()

        def receive() -> None:
            exchange.finish()
            unpack()

        return send, receive

    def works(self, operations: Round) -> list[Work]:
        """Each operation, where this block must do it. That may be nowhere."""
        accesses = [each.access for _, each in operations]
        boxes = [a.region for a in accesses] if self.alone else skew.needed(accesses, self.box)
        works = []
        for (step, each), box in zip(operations, boxes, strict=True):
            if isinstance(each, Transfer) and not each.targets(box).size:
                box = Box(box.start, box.start)  # A thin block may hold no node of a coarser grid.
            works.append(Work(each, step, box, [box] * bool(box.size)))
        return works

    def prepare(self, works: Sequence[Work], exchanged: Collection[str], name: str) -> list[Call]:
        """The work that needs no halo, and then the rest if there can be any."""
        halves = [works]
        if exchanged and not self.alone:
            inner = skew.inner([work.access for work in works], self.box, self._grid, exchanged)
            pairs = list(zip(works, inner, strict=True))
            halves = [
                [work._replace(parts=[box] * bool(box.size)) for work, box in pairs],
                [work._replace(parts=work.box.minus(box)) for work, box in pairs],
            ]
        kinds = ("interior", "border") if len(halves) > 1 else ("kernel",)
        return [self._prepare(*pair, name) for pair in zip(halves, kinds, strict=True)]

    def perform(self, route: tuple[Call, Call], halves: Sequence[Call]) -> list[Any]:
        """The halves' results."""
        self.context.link.check()
        with self.space.lane(True):
            route[0]()
        with self.space.lane(False):
            results = [halves[0]()]
        with self.space.lane(True):
            route[1]()
            return results + [rest() for rest in halves[1:]]

    def _prepare(self, works: Sequence[Work], kind: str, name: str) -> Call:
        work, backend = (
            self.engine.prepare(self._held, works, self.context.threads),
            self.engine.name,
        )
        effort = functools.cache(functools.partial(effort_of, self.scheme, works))

        def run() -> Any:
            if not recording.active:
                return work()
            cells, size = effort()
            with recording.span(kind, name, size, cells, backend):
                return work()

        return run


def _nothing() -> None:
    pass
