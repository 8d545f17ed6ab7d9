"""What makes two simulations the same one. It is part of the stored formats.

It holds what the user gave, and nothing that a back end, a partition or a name decides.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypedDict, cast

from hpcarrays.arrays import GridArray
from hpcarrays.errors import BadValueError
from hpcarrays.frontend.arguments import Arguments
from hpcarrays.frontend.boundaries import inherited
from hpcarrays.frontend.stencil_scheme import stencil_scheme
from hpcarrays.grid.boundary import Constant, Edges, Fixed, OwnReach, Rule
from hpcarrays.ir.formula import Apply, Formula, Literal, Read
from hpcarrays.plan.domain import Domain
from hpcarrays.runtime.storage.digest import digest_of

Identity = Mapping[str, Sequence[object]]
"""A run as JSON: its "stencil" or "program", its "arguments", and the keys of `_RULES`."""


class _ArrayIdentity(TypedDict):
    """What `identify_array` gives, as it is read back. Any other argument is a string."""

    shape: list[int]
    dtype: str
    digest: str


_RULES = {
    "axes": "the stencil along the axes",
    "boundary": "the boundary",
    "read_boundary": "the boundary of the fields that are only read as",
}


def identify(given: Arguments) -> Identity:
    """The identity of a simulation. It reads all of the input arrays, for their digests."""
    formula, domain, arrays = given.recorded, Domain.of(given.scheme), iter(given.arrays)
    updated = len(formula.outputs)

    def texts(edges: Edges) -> list[list[str]]:
        return [list(map(_rule, edges[axis])) for axis in given.order]

    identity: dict[str, Sequence[object]] = {
        "stencil": _fingerprint(formula),
        "axes": list(given.order),
        "boundary": list(map(texts, domain.edges[:updated])),
        "arguments": [
            number_text(given.scalars[slot])
            if slot in given.scalars
            else identify_array(next(arrays))
            for slot in range(len(formula.fields))
        ],
    }
    followed = tuple((inherited(before), inherited(after)) for before, after in domain.edges[0])
    if any(edges != followed for edges in domain.edges[updated:]):
        identity["read_boundary"] = list(map(texts, domain.edges[updated:]))
    return identity


def with_one_frame(given: Arguments) -> Arguments:
    """The same run with each "fixed" frame as wide as the whole stencil reads.

    A store may hold a run that began so, and that must not change its frames half way.
    """
    domain, shapes = Domain.of(given.scheme), tuple(array.shape for array in given.arrays)

    def widened(rule: Rule, cells: int) -> Rule:
        return OwnReach(cells) if isinstance(rule, OwnReach) else rule

    edges = tuple(
        tuple(
            (widened(low, before), widened(high, after))
            for (low, high), (before, after) in zip(rules, domain.reach, strict=True)
        )
        for rules in domain.edges
    )
    return replace(given, scheme=stencil_scheme(given.update, given.scheme.axes, shapes, edges))


def difference(stored: Identity, now: Identity, names: tuple[str, ...]) -> str | None:
    """The first way in which `stored` is of another simulation, as the end of a sentence."""
    olds, news = (cast("list[str | _ArrayIdentity]", each["arguments"]) for each in (stored, now))
    kind = "stencil" if "stencil" in now else "program"
    is_other = stored.get(kind) != now[kind]
    # A program's numbers are part of its step, so its arguments tell more.
    if (
        kind not in stored
        or len(olds) != len(names)
        or (is_other and (kind == "stencil" or olds == news))
    ):
        return f"another {kind}"
    for name, old, new in zip(names, olds, news, strict=True):
        if old != new:
            if _described(old) == _described(new):
                return f"other values in the input {name}"
            return f"{name} = {_described(old)}, and here it is {_described(new)}"
    for key, what in _RULES.items():
        if stored.get(key) != now.get(key):
            then, here = (each.get(key, "the first field's") for each in (stored, now))
            return f"{what} {then}, and here it is {here}"
    return None


def changed_input(name: str) -> BadValueError:
    return BadValueError(
        f"The input {name} has changed since the Simulation was made, or gives other values each "
        "time it is computed. Make a new Simulation, or persist it first."
    )


def _fingerprint(formula: Formula) -> str:
    """A hash of the expression's tree, whatever the order of its nodes."""
    hashes: list[str] = []
    for node in formula.nodes:
        words: list[object]
        if isinstance(node, Apply):
            words = [node.op, node.dtype * (node.op == "cast"), *(hashes[arg] for arg in node.args)]
        elif isinstance(node, Read):
            words = ["read", node.field, *node.offset]
        elif isinstance(node, Literal):
            words = ["literal", number_text(node.value)]
        else:
            words = ["scalar", node.slot]
        hashes.append(_hash(words))
    return _hash([hashes[output] for output in formula.outputs])


def _hash(words: Sequence[object]) -> str:
    return hashlib.sha256(" ".join(map(str, words)).encode()).hexdigest()


def number_text(value: float) -> str:
    """A number as text, in which 1 and 1.0 are the same."""
    if isinstance(value, complex):
        return repr(value)
    exact = isinstance(value, float) or abs(int(value)) <= 2**53
    return repr(float(value) if exact else int(value))


def _rule(rule: Rule) -> str:
    if isinstance(rule, Constant):
        return number_text(rule.value.item())
    return f"fixed:{rule.width}" if isinstance(rule, Fixed) else rule.value


def identify_array(array: GridArray) -> dict[str, object]:
    digest = f"{digest_of(array):016x}"
    return {"shape": list(array.shape), "dtype": array.dtype.name, "digest": digest}


def _described(argument: str | _ArrayIdentity) -> str:
    if isinstance(argument, str):
        return argument
    return f"an array of {argument['dtype']} and shape {tuple(argument['shape'])}"
