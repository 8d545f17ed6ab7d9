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
from hpcarrays.layout.box import Box
from hpcarrays.layout.partition import Partition
from hpcarrays.resident.regrouping import Regrouping
from hpcarrays.resident.sweeping import Sweep, SweptBlock
from hpcarrays.resident.teams.team import Seat
from hpcarrays.resident.teams.threads import alone
from hpcarrays.stencils.schemes import Field, Transfer

from .axes import Coarsening
from .coarsest import Coarsest
from .sweeps import BELOW, Layout

_GATHERED = 2**16  # nodes; with fewer, exchanges cost more than sharing the work gains


class Level:
    """Once its matrix's own cells are written, `descend_to` makes the levels below it."""

    def __init__(
        self,
        seat: Seat,
        layout: Layout,
        backend: str,
        partition: Partition,
        sweeps: dict[str, Sweep],
    ) -> None:
        self.block = SweptBlock(seat, layout.scheme(sweeps), backend, partition, sweeps)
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
        seat, name = block.seat, block.engine.name
        if self._gathers:
            seat, partition = alone(seat), Partition.whole(below.shape)
        if coarsenings and not (self._gathers and block.seat.link.rank):
            self._below = Level(seat, below, name, partition, below.cycle_sweeps())
        elif not block.seat.link.rank:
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

    def reseat(self, seat: Seat) -> None:
        self.block.reseat(seat)
        self._moves = {}
        if isinstance(self._below, Level):
            self._below.reseat(alone(seat) if self._gathers else seat)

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
            self._moves[name] = Regrouping(block.seat, block.space, source, target, *grid)
        if name in self._moves:
            self._moves[name]()
