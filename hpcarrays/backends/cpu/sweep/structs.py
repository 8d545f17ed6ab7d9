"""Packing a grid and a job into the structs that `templates/` declares."""

from __future__ import annotations

import array
import itertools
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from hpcarrays.backends.kernel import Problem
from hpcarrays.backends.pieces import Piece
from hpcarrays.grid.boundary import Constant, Rule, Word
from hpcarrays.grid.box import Box

T = TypeVar("T")

_RULES: dict[object, int] = {Word.PERIODIC: 0, Word.NEAREST: 1, Word.REFLECT: 2, Word.MIRROR: 3}
_CONSTANT = 4
_ENDLESS = 2**60


class Sweep(NamedTuple):
    """The settings of a `Job`."""

    steps: int
    tile_rows: int
    tile_cells: int
    in_place: bool


class Grid:
    """A problem on the kernel's four axes: batch, planes, rows and cells.

    Attributes
    ----------
    reach
        Per array axis. Where a boundary folds, it is the same both ways.
    stored
        The cells that a tile may hold: the grid, and those around it that are read.
    packed
        The `Grid` of `templates/edges.c`.
    """

    def __init__(self, problem: Problem) -> None:
        domain, axes, formula = problem.domain, problem.axes, problem.update.formula
        batch = [axis for axis in range(len(domain.shape)) if axis not in axes]
        longest = max(batch, key=domain.shape.__getitem__, default=None)
        self._axes = (longest, *axes[:-1], *[None] * (3 - len(axes)), axes[-1])
        self._other_batches = [axis for axis in batch if axis != longest]
        self.reach = tuple(
            (max(reach), max(reach)) if axis in domain.folding else reach
            for axis, reach in enumerate(domain.reach)
        )

        stored, computed = [], []
        for axis, (size, reach) in enumerate(zip(domain.shape, self.reach, strict=True)):
            before, after = (reach[side] * bool(domain.overhang[axis][side]) for side in (0, 1))
            endless = (-_ENDLESS, _ENDLESS) if axis in domain.periodic else None
            stored.append(endless or (-before, size + after))
            computed.append(endless or (0, size))
        self.stored = Box.of_spans(stored)

        boxes = (*self._box(self.stored), *self._box(Box.of_spans(computed)))
        self.packed = array.array("q", (*self.on_axes(domain.shape, 1), *boxes)).tobytes()
        for field, dtype in enumerate(formula.dtypes):
            rules = self.on_axes(domain.edges[field], (Word.NEAREST, Word.NEAREST))
            widths = self.on_axes(domain.frame(field), (0, 0))
            for rule, width in zip(itertools.chain(*rules), itertools.chain(*widths), strict=True):
                self.packed += _side(rule, width, dtype)

    def on_axes(self, values: Sequence[T], missing: T) -> tuple[T, ...]:
        """One value per axis of the kernel, from one per axis of the arrays."""
        return tuple([missing if axis is None else values[axis] for axis in self._axes])

    def jobs(
        self, part: Box, sweep: Sweep, targets: Sequence[Piece], sources: Sequence[Sequence[Piece]]
    ) -> Iterator[array.array[int]]:
        """The `Job`s that compute `part`: one, unless there are several batch axes."""
        axes = self._other_batches
        for indices in itertools.product(*(range(*part.spans[axis]) for axis in axes)):
            at = list(zip(axes, indices, strict=True))
            chosen = [
                [p for p in pieces if all(p.box.start[a] <= i < p.box.stop[a] for a, i in at)]
                for pieces in sources
            ]
            job = array.array("q", (*self._box(part), *sweep, *map(len, chosen)))
            for box, data in itertools.chain(targets, *chosen):
                start = data.ctypes.data + sum((i - box.start[a]) * data.strides[a] for a, i in at)
                job.extend((start, *self._box(box), *self.on_axes(data.strides, 0)))
            yield job

    def _box(self, box: Box) -> tuple[int, ...]:
        return *self.on_axes(box.start, 0), *self.on_axes(box.stop, 1)


def _side(rule: Rule, frame: int, dtype: str) -> bytes:
    if isinstance(rule, Constant):
        return struct.pack("2q8s", _CONSTANT, 0, np.array(rule.value, dtype).tobytes())
    return struct.pack("2q8x", _RULES.get(rule, _RULES[Word.NEAREST]), min(frame, _ENDLESS))
