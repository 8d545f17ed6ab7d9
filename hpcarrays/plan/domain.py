"""Which cells a result depends on, after any number of steps of one stencil or one function.

It is in closed form, so a lazy run can plan rounds of thousands of steps.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from hpcarrays.grid.boundary import FOLDING, Edges, Rule, Word, source_cell
from hpcarrays.grid.box import Box, Reach, Span, images, widest
from hpcarrays.grid.footprint import Direction, Footprint
from hpcarrays.ir.formula import Read
from hpcarrays.ir.scheme import Scheme


@dataclass(frozen=True)
class Domain:
    """The whole grid, as one update sees it.

    Along a periodic axis, boxes may leave the array: cell -1 is an image of the last cell. An
    image is updated like any other cell, which is what lets a halo be many steps deep.

    Attributes
    ----------
    shape
        Of the arrays, batch axes included.
    edges, footprints
        Per field, its boundary rules and the cells of it that one step reads.
    overhang
        How far past the grid's edges a stencil's step reads, for the cells outside the frames.
    """

    shape: tuple[int, ...]
    edges: tuple[Edges, ...]
    footprints: tuple[Footprint, ...]
    overhang: Reach = ()

    @classmethod
    @functools.lru_cache(maxsize=256)
    def of(cls, scheme: Scheme) -> Domain:
        """That of a scheme that is a user's stencil."""
        stencil, ndim = scheme.stencil, len(scheme.shape)
        assert stencil
        offsets: list[list[tuple[int, ...]]] = [[] for _ in stencil.reads]
        for node in stencil.update.formula.nodes:
            if isinstance(node, Read):
                offsets[node.field].append(scheme.on_all_axes(node.offset, 0))
        return cls(
            scheme.shape,
            tuple(field.boundary or () for field in scheme.fields.values()),
            tuple(Footprint.of_offsets(cells, ndim) for cells in offsets),
            widest([scheme.overhang(stencil, version) for version in stencil.reads], ndim),
        )

    @functools.cached_property
    def box(self) -> Box:
        return Box.of_shape(self.shape)

    @functools.cached_property
    def reach(self) -> Reach:
        """Of one step, over all fields."""
        return widest([footprint.reach for footprint in self.footprints], len(self.shape))

    @property
    def cut_costs(self) -> tuple[float, ...]:
        """How many layers of cells cross a cut, per axis. A batch axis is cut for free."""
        return tuple(map(sum, self.reach))

    @functools.cached_property
    def periodic(self) -> frozenset[int]:
        """The axes that are periodic for every field, on both sides."""
        return frozenset(axis for axis, rules in self._rules if rules == {Word.PERIODIC})

    @functools.cached_property
    def wrapping(self) -> frozenset[int]:
        """The axes that are periodic for some field, on some side."""
        return frozenset(axis for axis, rules in self._rules if Word.PERIODIC in rules)

    @functools.cached_property
    def folding(self) -> frozenset[int]:
        """The axes where a boundary turns reads around."""
        return frozenset(axis for axis, rules in self._rules if not rules.isdisjoint(FOLDING))

    @property
    def single_step(self) -> bool:
        """Whether steps cannot be taken several at a time.

        Where an axis is periodic for one field or side alone, cell -1 would have to be both an
        image and a boundary value.
        """
        return any(any(self.reach[axis]) for axis in self.wrapping - self.periodic)

    @functools.cached_property
    def _rules(self) -> list[tuple[int, set[Rule]]]:
        return [
            (axis, {rule for edges in self.edges for rule in edges[axis]})
            for axis in range(len(self.shape))
        ]

    def targets(self, box: Box, steps_left: Iterable[int]) -> Iterator[Box]:
        """The ever smaller boxes to compute on the way to `box`; each holds the next.

        Once one of them would span a whole period, the period itself is computed in its place.
        """
        spans = zip(box.spans, self.shape, self.reach, strict=True)
        if all(span == (0, size) or not any(reach) for span, size, reach in spans):
            yield from (box for _ in steps_left)
            return
        closed: set[int] | None = None
        for left in steps_left:
            target = self.needs(box, left)
            if closed is None:
                closed = {axis for axis in self.wrapping if target.shape[axis] >= self.shape[axis]}
                closed |= self.wrapping - self.periodic
            for axis in closed if left else ():
                target = target.with_span(axis, (0, self.shape[axis]))
            yield target

    def reads(self, steps: int) -> StepReads:
        """What that many steps read around a block, for a `HaloPlan`."""
        return StepReads(self, steps)

    def needs(self, box: Box, steps: int, field: int | None = None) -> Box:
        """The cells, of one field or of any, that `box` depends on `steps` steps later."""
        return Box.of_spans(
            self.needs_along(axis, span, steps, field) for axis, span in enumerate(box.spans)
        )

    def needs_along(self, axis: int, span: Span, steps: int, field: int | None = None) -> Span:
        """`needs`, for one axis."""
        if not steps:
            return span
        reach = self.reach[axis]
        left = steps - 1
        while left:
            # Away from a fold, the steps that are left can be taken at once.
            taken = 1 if axis in self.folding and self._leaves(axis, span, left) else left
            wider = self._read(axis, span, (taken * reach[0], taken * reach[1]))
            left = 0 if wider == span else left - taken
            span = wider
        last = reach if field is None else self.footprints[field].reach[axis]
        return self._read(axis, span, last)

    def reads_towards(self, direction: Direction, steps: int, field: int) -> bool:
        """Whether `steps` steps can read cells of `field` at that side or corner of a box."""
        wanted = frozenset(axis for axis, sign in enumerate(direction) if sign)
        moves = set().union(*(f.leads(direction, self.folding) for f in self.footprints))
        reached = self.footprints[field].leads(direction, self.folding)
        for _ in range(min(steps - 1, len(wanted))):
            reached = {axes | move for axes in reached for move in moves}
        return wanted in reached

    def images(self, box: Box, window: Box) -> Iterator[tuple[int, ...]]:
        """The shifts, by whole periods, that bring part of `box` into `window`."""
        return images(box, window, self.shape, self.wrapping)

    def _leaves(self, axis: int, span: Span, steps: int) -> bool:
        before, after = self.reach[axis]
        return span[0] - steps * before < 0 or span[1] + steps * after > self.shape[axis]

    def _read(self, axis: int, span: Span, reach: tuple[int, int]) -> Span:
        """The cells that reading `reach` around `span` touches, once the rules are applied."""
        low, high = span[0] - reach[0], span[1] + reach[1]
        size = self.shape[axis]
        cells = [low, high - 1] if axis in self.wrapping else [max(low, 0), min(high, size) - 1]
        if axis in self.folding:
            for side, outside in enumerate((range(low, 0), range(size, high))):
                rules = {edges[axis][side] for edges in self.edges}.intersection(FOLDING)
                cells += [source_cell(rule, cell, size) for rule in rules for cell in outside]
        return min(cells), max(cells) + 1


@dataclass(frozen=True)
class StepReads:
    """What some steps on a domain read around a block."""

    domain: Domain
    steps: int

    def along(self, axis: int, own: Span, field: int) -> Span:
        return self.domain.needs_along(axis, own, self.steps, field)

    def towards(self, direction: Direction, field: int) -> bool:
        return self.domain.reads_towards(direction, self.steps, field)
