"""Reading a call's boundary rules into each field's, and refusing those that are ambiguous."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from hpcarrays.errors import BadValueError
from hpcarrays.grid.boundary import Constant, Edges, Fixed, OwnReach, Rule, Word, parse_rules
from hpcarrays.grid.box import Reach, widest
from hpcarrays.ir.formula import Formula, reaches_by_output

_Rules = Mapping[int, tuple[Rule, Rule]]
"""The rules before and after, for each axis that was given any."""


def parse_boundaries(
    formula: Formula,
    names: Sequence[Hashable],
    axes: Sequence[int],
    boundary: object,
    own_rules: Sequence[object],
    shapes: Sequence[tuple[int, ...]],
) -> list[Edges]:
    """Every field's rules, with each frame at its width.

    Parameters
    ----------
    names, axes
        The names of the arrays' axes, and those, ascending, that the formula's offsets are along.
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
        return parse_rules(rules, names, axes, np.dtype(formula.dtypes[field]))

    def on_all_axes(reaches: Sequence[Reach]) -> Reach:
        along = dict(zip(axes, widest(reaches, len(axes)), strict=True))
        return tuple(along.get(axis, (0, 0)) for axis in range(len(names)))

    own = [{} if rules is None else parsed(rules, i) for i, rules in enumerate(own_rules)]
    reaches = reaches_by_output(formula)
    edges = [
        _with_frames(parsed(rules, i) | own[i], on_all_axes([*read.values()]), names, name)
        for i, (rules, read, name) in enumerate(zip(each, reaches, formula.fields, strict=False))
    ]
    for field in range(updated, len(formula.fields)):
        past = [
            _unframed(read[field], [rules[axis] for axis in axes])
            for read, rules in zip(reaches, edges, strict=False)
            if field in read
        ]
        flat = [size < full for size, full in zip(shapes[field], shapes[0], strict=True)]
        name = formula.fields[field]
        edges.append(_for_reading(own[field], edges[0], on_all_axes(past), flat, names, name))
    return edges


def inherited(rule: Rule) -> Rule:
    """The rule that a field that is only read takes from the first field's `rule`."""
    return rule if isinstance(rule, Word) and rule is not Word.FIXED else Word.NEAREST


def _with_frames(rules: _Rules, reach: Reach, names: Sequence[Hashable], name: str) -> Edges:
    """An updated field's rules. A frame is as wide as the field's own expression reads."""

    def framed(rule: Rule, cells: int, axis: int) -> Rule:
        if isinstance(rule, Fixed) and rule.width < cells:
            raise BadValueError(
                f"Fixed({rule.width}) is narrower than the reach of {cells} that {name} has "
                f"along axis {names[axis]!r}. Use Fixed({cells}) or wider, or 'fixed'."
            )
        return OwnReach(cells) if rule is Word.FIXED else rule

    edges = []
    for axis, (before, after) in enumerate(reach):
        low, high = rules.get(axis, (Word.FIXED, Word.FIXED))
        edges.append((framed(low, before, axis), framed(high, after, axis)))
    return tuple(edges)


def _unframed(reach: Reach, rules: Sequence[tuple[Rule, Rule]]) -> Reach:
    """How far an output reads past the grid. Where it has a frame, it never does."""
    return tuple(
        (before * (not isinstance(low, Fixed)), after * (not isinstance(high, Fixed)))
        for (before, after), (low, high) in zip(reach, rules, strict=True)
    )


def _for_reading(
    own: _Rules,
    first: Edges,
    past: Reach,
    broadcast: Sequence[bool],
    names: Sequence[Hashable],
    name: str,
) -> Edges:
    """The rules of a field that is only read: its own, or else those of the first field.

    `past` is how far it is read beyond the grid. It is an error if neither says what lies there.
    """

    def rule(axis: int, side: int) -> Rule:
        given = own[axis][side] if axis in own else None
        followed = first[axis][side]
        if not past[axis][side]:
            return inherited(followed)  # Its own would do nothing but keep periods apart.
        if isinstance(given, Constant) or (given and inherited(given) is given):
            return given
        if not given and (inherited(followed) is followed or broadcast[axis]):
            return inherited(followed)
        raise BadValueError(
            f"The stencil reads {name} past the {('start', 'end')[side]} of axis "
            f"{names[axis]!r}, and the boundary does not say what {name} holds there. Pass "
            f"ha.Field({name}, boundary=...) with a number, 'nearest', 'reflect', 'mirror' or "
            "'periodic'."
        )

    return tuple((rule(axis, 0), rule(axis, 1)) for axis in range(len(names)))
