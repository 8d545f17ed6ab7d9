"""Printing a lowered formula's operations as C, one cell at a time."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from hpcarrays.ir.formula import Apply, Literal

OPERATORS = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "negative": "-{}",
    "equal": "{} == {}",
    "not_equal": "{} != {}",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "greater": "{} > {}",
    "greater_equal": "{} >= {}",
    "bitwise_and": "{} & {}",
    "bitwise_or": "{} | {}",
    "bitwise_xor": "{} ^ {}",
    "invert": "~{}",
    "left_shift": "{} << {}",
    "right_shift": "{} >> {}",
    "where": "{} ? {} : {}",
}

_SAME_NAME = """
    fma fabs fmod copysign floor ceil trunc rint sqrt cbrt hypot exp exp2 expm1 log log2 log10 log1p
    sin cos tan sinh cosh tanh
"""
FUNCTIONS = {
    **{name: name for name in _SAME_NAME.split()},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    "power": "pow",
}


def type_name(dtype: str) -> str:
    """The name that the templates give to a type: f32, i8, u64, and so on."""
    return "flag" if dtype == "bool" else dtype[0] + dtype.lstrip("abcdefghijklmnopqrstuvwxyz")


def identifier(name: str) -> str:
    """What C can keep of a user's name. Callers add a prefix or suffix that makes it unique."""
    return "_".join(re.findall("[A-Za-z0-9]+", name))[:32] or "unnamed"


def signed(number: int) -> str:
    """An offset, as part of a name."""
    return f"m{-number}" if number < 0 else str(number)


def literal(node: Literal) -> str:
    value, name = node.value, type_name(node.dtype)
    if not node.dtype.startswith("float"):
        # C has no negative literals, so it cannot write the lowest int64 directly.
        digits = f"{int(value)}" if abs(value) < 2**31 else f"{value % 2**64:#x}ul"
        return f"({name}){digits}"
    if math.isfinite(value):
        return f"{value!r}{'f' * (name == 'f32')}"
    return f"({name}){'NAN' if math.isnan(value) else '-' * (value < 0) + 'INFINITY'}"


def expression(node: Apply, args: Sequence[str], function: str = "{name}{suffix}") -> str:
    """One operation on named values; `function` spells a mathematical function in the dialect."""
    if node.op == "cast":
        return f"({type_name(node.dtype)}){args[0]}"
    if node.op == "invert" and node.dtype == "bool":
        return f"!{args[0]}"
    if node.op in OPERATORS:
        return OPERATORS[node.op].format(*args)
    name = function.format(name=FUNCTIONS[node.op], suffix="f" * (node.dtype == "float32"))
    return f"{name}({', '.join(args)})"
