"""One block of a stencil that stays in its buffers, from exchange to exchange.

border --> messages --> start ............... finish --> halos
                         interior, in place --> the border is put back
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hpcarrays.backends.choice import is_on_device, make_kernel, rough_seconds
from hpcarrays.backends.kernel import Problem
from hpcarrays.backends.pieces import Copies, Piece
from hpcarrays.backends.space import open_space
from hpcarrays.grid.box import Box
from hpcarrays.grid.partition import Partition
from hpcarrays.lazy.rounds import Costs, best_steps
from hpcarrays.plan.halos import HaloPlan, interior
from hpcarrays.runtime.exchange import Exchange
from hpcarrays.runtime.teams.team import RankContext
from hpcarrays.runtime.transports.link import Link
from hpcarrays.tracing.recording import computing

# Seconds that a round costs, however few its cells. They are rough, and the optimum is flat.
_ROUND = {"threads": 1e-4, "dask": 5e-4, "mpi": 3e-5, "nccl": 5e-5}
_ALONE = 1e-5
_ON_DEVICE = 5e-4
_SMALL_SHARE = 0.02


def round_seconds(link: Link, backend: str) -> float:
    return (_ROUND[link.name] if link.size > 1 else _ALONE) + _ON_DEVICE * is_on_device(backend)


class Stepper:
    """Between two calls, the block and its halos are all at one step.

    Attributes
    ----------
    depth
        The most steps that one call can take.
    own
        The updated fields on `box`, in `space`.
    """

    def __init__(
        self,
        context: RankContext,
        problem: Problem,
        backend: str,
        partition: Partition,
        depth: int | None,
        chunks: Sequence[Any],
    ) -> None:
        self._context, self._problem = context, problem
        self.space, self.kernel = open_space(backend), make_kernel(problem, backend)
        self.box = box = partition.box(partition.index(context.link.rank))
        # Unlike processors have unlike caches, and so may choose differently.
        mine = self._choose_depth(partition, depth)
        self.depth = int(context.collectives.all_reduce(mine, np.minimum))
        plan = HaloPlan(problem.domain, partition, self.depth)
        formula = problem.update.formula
        updated = len(formula.outputs)
        dtypes = dict(enumerate(map(np.dtype, formula.dtypes)))

        with self.space.lane(True):
            fields = [[Piece(box, self._enter(chunk, dtypes[i]))] for i, chunk in enumerate(chunks)]
            # Fields that never change are exchanged only this once.
            for numbers in (range(updated, len(fields)), range(updated)):
                exchange = Exchange(context.link, self.space, plan, {i: dtypes[i] for i in numbers})
                halos = [self._like(piece) for _, piece in exchange.incoming]
                Copies((fields[i][0], piece) for i, piece in exchange.outgoing)()
                exchange.start()
                exchange.finish()
                unpack = Copies(
                    zip((p for _, p in exchange.incoming), halos, strict=True), "unpack"
                )
                unpack()
                for (i, _), halo in zip(exchange.incoming, halos, strict=True):
                    fields[i].append(halo)
            for pieces, held in zip(fields, self.kernel.hold(fields, box, self.depth), strict=True):
                pieces[0] = held
            self.fields, self.own = fields, [own for own, *_ in fields[:updated]]
            self._exchange, self._unpack = exchange, unpack

            inner = interior(box, (piece.box for _, piece in exchange.outgoing))
            # In a block that is nearly all border, there is nothing to hide an exchange behind.
            self._inner = inner if 4 * inner.size >= box.size else box
            self._border = [
                [self._like(own.view(slab)) for own in self.own] for slab in box.minus(self._inner)
            ]
        sources = self._border or [self.own]
        self._pack = Copies(
            ((s[i], piece) for i, piece in exchange.outgoing for s in sources), "pack"
        )
        self._put_back = Copies(
            (pair for s in self._border for pair in zip(s, self.own, strict=True)), "border"
        )
        self._round = functools.lru_cache(8)(self._prepare_round)

    def advance(self, steps: int) -> None:
        with self.space.lane(True):
            first, then = self._round(steps)
            for run in first:
                run()
            self._pack()
            self._exchange.start()
        if then:
            with self.space.lane(False):
                then()
                self._put_back()
        with self.space.lane(True):
            self._exchange.finish()
            self._unpack()

    def foresee(self, box: Box, steps: int) -> tuple[Callable[[], None], list[Piece]]:
        """A call that works out `box` some steps ahead, and where. It belongs in a lane."""
        if not steps:
            return lambda: None, [own.view(box) for own in self.own]
        results = [self._like(own.view(box)) for own in self.own]
        return self._prepare(box, steps, results), results

    def close(self) -> None:
        """Break the cycle through the cache, so that the buffers go with their last user."""
        del self._round

    def _prepare_round(
        self, steps: int
    ) -> tuple[list[Callable[[], None]], Callable[[], None] | None]:
        """The work before the messages leave, and the work that they travel under."""
        inner = self._prepare(
            self._inner, steps, self.own, "interior" if self._border else "kernel"
        )
        border = [self._prepare(slab[0].box, steps, slab, "border") for slab in self._border]
        return (border, inner) if border else ([inner], None)

    def _prepare(
        self, box: Box, steps: int, results: Sequence[Piece], kind: str = "kernel"
    ) -> Callable[[], None]:
        work = self.kernel.prepare(self.fields, box, steps, results, self._context.threads)
        label, cells = self._problem.label(self.kernel.name), box.size * steps

        def run() -> None:
            with computing(kind, label, cells):
                work()

        return run

    def _choose_depth(self, partition: Partition, chosen: int | None) -> int:
        domain, name = self._problem.domain, self.kernel.name
        largest = tuple(map(max, partition.chunks))
        best, most = self.kernel.round_steps(largest)
        if chosen:
            return min(chosen, most)
        cost = round_seconds(self._context.link, name)
        costs = Costs(rough_seconds(self._problem.update.formula, name)[0], 0)
        steps = best_steps(domain, partition, most, costs, cost)
        if is_on_device(name):
            steps -= steps % best
        else:
            # A round is one sweep, which slows past its best depth. Only its own cost is a reason.
            steps = min(steps, int(cost / (_SMALL_SHARE * costs.seconds * math.prod(largest))))
        steps = min(max(steps, best), most)
        # A halo that is deeper than a block would come from further blocks too.
        limits = (
            max(sizes) // max(reach)
            for sizes, reach in zip(partition.chunks, domain.reach, strict=True)
            if len(sizes) > 1 and any(reach)
        )
        return max(min([steps, *limits]), 1)

    def _enter(self, chunk: Any, dtype: np.dtype[Any]) -> Any:
        """It is converted first, while it is small."""
        wide = np.broadcast_to(chunk.astype(dtype, copy=False), self.box.shape)
        return self.space.from_chunk(wide)

    def _like(self, piece: Piece) -> Piece:
        return Piece(piece.box, self.space.empty(piece.box.shape, piece.data.dtype))
