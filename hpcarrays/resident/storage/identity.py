"""What makes two simulations the same one. It is part of the stored formats.

It holds what the user gave, and nothing that a back end, a partition or a name decides.
"""

from __future__ import annotations

import hashlib
from typing import Any

from hpcarrays.graph.arguments import Arguments
from hpcarrays.layout.boundary import Constant, Rule, Word
from hpcarrays.resident.storage.digest import digest_of
from hpcarrays.stencils.expression import Apply, Literal, Program, Read

Identity = dict[str, Any]


def identify(program: Program, given: Arguments) -> Identity:
    """`program` is the stencil as it was recorded, without types."""
    domain, arrays = given.problem.domain, iter(given.arrays)
    return {
        "stencil": _fingerprint(program),
        "axes": list(given.order),
        "boundary": [
            [
                list(map(_rule, domain.edges[field][axis], domain.frame(field)[axis]))
                for axis in given.order
            ]
            for field in range(len(program.outputs))
        ],
        "arguments": [
            _number(given.scalars[slot]) if slot in given.scalars else identify_array(next(arrays))
            for slot in range(len(program.fields))
        ],
    }


def difference(stored: Identity, now: Identity, names: tuple[str, ...]) -> str | None:
    """The first way in which `stored` is of another simulation, as the end of a sentence."""
    if stored["stencil"] != now["stencil"] or len(stored["arguments"]) != len(names):
        return "another stencil"
    for name, old, new in zip(names, stored["arguments"], now["arguments"], strict=True):
        if old != new:
            if _described(old) == _described(new):
                return f"other values in the input {name}"
            return f"{name} = {_described(old)}, and here it is {_described(new)}"
    for key, what in (("axes", "the stencil along the axes"), ("boundary", "the boundary")):
        if stored[key] != now[key]:
            return f"{what} {stored[key]}, and here it is {now[key]}"
    return None


def _fingerprint(program: Program) -> str:
    """A hash of the expression's tree, whatever the order of its nodes."""
    hashes: list[str] = []
    for node in program.nodes:
        words: list[object]
        if isinstance(node, Apply):
            words = [node.op, node.dtype, *(hashes[arg] for arg in node.args)]
        elif isinstance(node, Read):
            words = ["read", node.field, *node.offset]
        elif isinstance(node, Literal):
            words = ["literal", _number(node.value)]
        else:
            words = ["scalar", node.slot]
        hashes.append(_hash(words))
    return _hash([hashes[output] for output in program.outputs])


def _hash(words: list[Any]) -> str:
    return hashlib.sha256(" ".join(map(str, words)).encode()).hexdigest()


def _number(value: Any) -> str:
    """1 and 1.0 are one number."""
    exact = isinstance(value, float) or abs(int(value)) <= 2**53
    return repr(float(value) if exact else int(value))


def _rule(rule: Rule, frame: int) -> str:
    if isinstance(rule, Constant):
        return _number(rule.value.item())
    return rule.value if isinstance(rule, Word) and rule is not Word.FIXED else f"fixed:{frame}"


def identify_array(array: Any) -> dict[str, Any]:
    digest = f"{digest_of(array):016x}"
    return {"shape": list(array.shape), "dtype": array.dtype.name, "digest": digest}


def _described(argument: Any) -> str:
    if isinstance(argument, str):
        return argument
    return f"an array of {argument['dtype']} and shape {tuple(argument['shape'])}"
