"""Reading a call's boundary rules into each field's, and refusing those that are ambiguous."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from hpcarrays.errors import BadValueError
from hpcarrays.grid.boundary import Constant, Edges, Fixed, OwnReach, Rule, Word, parse_rules
from hpcarrays.grid.box import Reach
from hpcarrays.grid.footprint import Footprint
from hpcarrays.ir.formula import Formula, Read, used_by
from hpcarrays.plan.domain import Domain


@dataclass(frozen=True)
class Grid:
    """The arrays' shape, the names of their axes, and those, ascending, that a stencil runs on."""

    shape: tuple[int, ...]
    names: tuple[Hashable, ...]
    axes: tuple[int, ...]


def domain_of(
    formula: Formula,
    grid: Grid,
    boundary: object,
    own_rules: Sequence[object],
    shapes: Sequence[tuple[int, ...]],
) -> Domain:
    """The grid with every field's rules, and with each frame at its width.

    Parameters
    ----------
    boundary
        The call's rules.
    own_rules, shapes
        For each field, the rules that a `Field` gave it or None, and its shape before broadcasting.
    """
    updated = len(formula.outputs)
    each = boundary if isinstance(boundary, list) else [boundary] * updated
    if len(each) != updated:
        raise BadValueError(
            f"boundary lists {len(each)} rules, but {formula.name} updates {updated} "
            f"{'field' if updated == 1 else 'fields'}. A list has one entry per updated field; "
            "use a dict for a rule per axis."
        )

    def parsed(rules: object, field: int) -> dict[int, tuple[Rule, Rule]]:
        return parse_rules(rules, grid.names, grid.axes, np.dtype(formula.dtypes[field]))

    own = [{} if rules is None else parsed(rules, i) for i, rules in enumerate(own_rules)]
    offsets = [_offsets(formula, output, grid) for output in formula.outputs]
    reaches = [[_footprint(cells, grid).reach for cells in by_field] for by_field in offsets]
    edges = [
        _with_frames(parsed(rules, field) | own[field], reaches[field], grid, formula.fields[field])
        for field, rules in enumerate(each)
    ]
    overhangs = [_overhang(field, reaches, edges) for field in range(len(formula.fields))]
    for field in range(updated, len(formula.fields)):
        name, shape = formula.fields[field], shapes[field]
        edges.append(_for_reading(own[field], edges[0], overhangs[field], grid, name, shape))
    footprints = tuple(
        _footprint([cell for cells in by_output for cell in cells], grid)
        for by_output in zip(*offsets, strict=True)
    )
    return Domain(grid.shape, tuple(edges), footprints, _widest(overhangs))


def inherited(rule: Rule) -> Rule:
    """What a field that is only read takes from the first field's `rule`."""
    return rule if isinstance(rule, Word) and rule is not Word.FIXED else Word.NEAREST


def _offsets(formula: Formula, output: int, grid: Grid) -> list[list[list[int]]]:
    """For each field, where one output reads it, along the arrays' axes."""
    found: list[list[list[int]]] = [[] for _ in formula.fields]
    for position in used_by(formula.nodes, [output]):
        if isinstance(node := formula.nodes[position], Read):
            moved = dict(zip(grid.axes, node.offset, strict=True))
            found[node.field].append([moved.get(axis, 0) for axis in range(len(grid.shape))])
    return found


def _footprint(offsets: Sequence[Sequence[int]], grid: Grid) -> Footprint:
    return Footprint.of_offsets(offsets, len(grid.shape))


def _widest(reaches: Sequence[Reach]) -> Reach:
    return tuple(
        (max(before for before, _ in along), max(after for _, after in along))
        for along in zip(*reaches, strict=True)
    )


def _with_frames(
    rules: dict[int, tuple[Rule, Rule]], reaches: Sequence[Reach], grid: Grid, name: str
) -> Edges:
    """An updated field's rules. A frame is as wide as the field's own expression reads."""

    def framed(rule: Rule, cells: int, axis: int) -> Rule:
        if isinstance(rule, Fixed) and rule.width < cells:
            raise BadValueError(
                f"Fixed({rule.width}) is narrower than the reach of {cells} that {name} has "
                f"along axis {grid.names[axis]!r}. Use Fixed({cells}) or wider, or 'fixed'."
            )
        return OwnReach(cells) if rule is Word.FIXED else rule

    edges = []
    for axis, (before, after) in enumerate(_widest(reaches)):
        low, high = rules.get(axis, (Word.FIXED, Word.FIXED))
        edges.append((framed(low, before, axis), framed(high, after, axis)))
    return tuple(edges)


def _overhang(field: int, reaches: Sequence[Sequence[Reach]], edges: Sequence[Edges]) -> Reach:
    """How far past the grid a step reads `field`. An output with a frame never does."""
    return _widest(
        [
            tuple(
                (before * (not isinstance(low, Fixed)), after * (not isinstance(high, Fixed)))
                for (before, after), (low, high) in zip(by_field[field], rules, strict=True)
            )
            for by_field, rules in zip(reaches, edges, strict=True)
        ]
    )


def _for_reading(
    own: dict[int, tuple[Rule, Rule]],
    first: Edges,
    overhang: Reach,
    grid: Grid,
    name: str,
    shape: tuple[int, ...],
) -> Edges:
    """The rules of a field that is only read: its own, or those of the first that say enough."""

    def rule(axis: int, side: int) -> Rule:
        given = own[axis][side] if axis in own else None
        followed = first[axis][side]
        if not overhang[axis][side]:
            return inherited(followed)  # Its own would do nothing but keep periods apart.
        if isinstance(given, Constant) or (given and inherited(given) is given):
            return given
        broadcast = shape[axis] < grid.shape[axis]
        if not given and (inherited(followed) is followed or broadcast):
            return inherited(followed)
        raise BadValueError(
            f"The stencil reads {name} past the {('start', 'end')[side]} of axis "
            f"{grid.names[axis]!r}, and the boundary does not say what {name} holds there. Pass "
            f"ha.Field({name}, boundary=...) with a number, 'nearest', 'reflect', 'mirror' or "
            "'periodic'."
        )

    return tuple((rule(axis, 0), rule(axis, 1)) for axis in range(len(grid.shape)))
