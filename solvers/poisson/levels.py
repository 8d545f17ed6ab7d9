"""Multigrid on one block: its part of each level, and the V-cycle through them.

A level has the same blocks as the one above, until it is small. From there on, block 0 has it all.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hpcarrays.backends.pieces import Piece
from hpcarrays.backends.staged.storage import Stored
from hpcarrays.grid.box import Box
from hpcarrays.grid.partition import Partition
from hpcarrays.ir.scheme import Field, Transfer
from hpcarrays.runtime.redistribution import Regrouping
from hpcarrays.runtime.sweeping import Sweep, SweptBlock
from hpcarrays.runtime.teams.team import RankContext
from hpcarrays.runtime.teams.threads import alone

from .axes import Coarsening
from .coarsest import Coarsest
from .sweeps import BELOW, Layout

_GATHERED = 2**16  # nodes; with fewer, exchanges cost more than sharing the work gains


class Level:
    """Once its matrix's own cells are written, `descend_to` makes the levels below it."""

    def __init__(
        self,
        context: RankContext,
        layout: Layout,
        backend: str,
        partition: Partition,
        sweeps: dict[str, Sweep],
    ) -> None:
        self.block = SweptBlock(context, layout.scheme(sweeps), backend, partition, sweeps)
        self.fields, self._layout, self._sweeps = self.block.fields, layout, sweeps
        self._below: Level | Coarsest | None = None
        self._gathers = False
        self._ends: dict[str, tuple[Piece | None, Piece | None]] = {}
        self._moves: dict[str, Callable[[], None]] = {}

    def descend_to(self, coarsenings: Sequence[Sequence[Coarsening]]) -> None:
        """`coarsenings` are those of the levels below."""
        block, layout = self.block, self._layout
        block.share(*layout.coefficients)
        if not layout.coarsening:
            return
        form = dataclasses.replace(layout.form, finest=False)
        axes = [each.coarse for each in layout.coarsening]
        self._next = below = Layout(axes, form, layout.dtype, next(iter(coarsenings), ()))
        kept = zip(layout.coarsening, block.partition.cuts, strict=True)
        sizes = (np.diff(np.searchsorted(each.kept, cuts)).tolist() for each, cuts in kept)
        partition = Partition(tuple(map(tuple, sizes)))
        small = math.prod(below.shape) <= _GATHERED or not min(map(min, partition.chunks))
        self._gathers = len(partition) > 1 and (small or not coarsenings)
        context, name = block.context, block.engine.name
        if self._gathers:
            context, partition = alone(context), Partition.whole(below.shape)
        if coarsenings and not (self._gathers and block.context.link.rank):
            self._below = Level(context, below, name, partition, below.cycle_sweeps())
        elif not block.context.link.rank:
            self._below = Coarsest(below, block.space, block.engine.alignment)

        for sweep in ("coarsen", "down", "up"):
            for operation, box in zip(
                self._sweeps[sweep].operations, block.boxes(sweep), strict=True
            ):
                if isinstance(operation, Transfer):
                    self._join(operation, box)
        block.run("coarsen")
        for name in below.coefficients:
            self._move(name)
            self._moves.pop(name, None)
        if self._below:
            self._below.descend_to(coarsenings[1:])

    def rejoin(self, context: RankContext) -> None:
        self.block.rejoin(context)
        self._moves = {}
        if isinstance(self._below, Level):
            self._below.rejoin(alone(context) if self._gathers else context)

    def cycle(self) -> None:
        """From `r` to `z`."""
        self.block.run("down")
        self.finish_cycle()

    def finish_cycle(self) -> Any:
        self._move("r")
        if self._below:
            self._below.cycle()
        self._move("z")
        return self.block.run("up")

    def _join(self, transfer: Transfer, box: Box) -> None:
        """Give a transfer the field below; or, if other blocks have part of that, a copy."""
        block, below, name = self.block, self._below, transfer.other.removeprefix(BELOW)
        if below and not self._gathers and (transfer.down or block.alone):
            self.fields[transfer.other] = below.fields[name]
            return
        near = transfer.targets(box) if transfer.down else transfer.sources(box)
        copy = own = None
        if box.size:
            with block.space.lane(True):
                dtype, alignment = self._layout.dtype, block.engine.alignment
                stored = Stored.allocate(block.space, Field(near), near, dtype, alignment, 0)
            self.fields[transfer.other], copy = stored, stored.piece
        if below:
            owned = below.block.box if isinstance(below, Level) else below.box
            own = Piece(owned, below.fields[name].view(owned))
        self._ends[name] = (copy, own) if transfer.down else (own, copy)

    def _move(self, name: str) -> None:
        if name in self._ends and name not in self._moves:
            block, below = self.block, self._next
            grid = below.shape, below.periodic, below.dtype
            source, target = self._ends[name]
            self._moves[name] = Regrouping(block.context, block.space, source, target, *grid)
        if name in self._moves:
            self._moves[name]()
