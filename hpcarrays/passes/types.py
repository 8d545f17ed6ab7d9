"""Giving a formula its types, from the arguments that it runs on.

Integers and booleans follow NumPy's rules. All floating-point work has one type. What does not
depend on a cell is worked out here, once, and reaches the kernel as a plain number.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType

import numpy as np

from hpcarrays.errors import BadTypeError, BadValueError
from hpcarrays.ir.arithmetic import COMPARISONS, LOGICAL, WIDE, evaluate
from hpcarrays.ir.formula import (
    Apply,
    Builder,
    Formula,
    Literal,
    Number,
    Read,
    Scalar,
    Update,
    Variable,
)


@dataclass(frozen=True)
class _Uniform:
    """A value that is the same for all cells. Like a Python number, it adapts its type."""

    value: Number
    origin: int | None = None
    """The untyped node that it stands for, if it depends on an argument."""
    dtype: str = ""
    """The type of one of NumPy's integers, which widens what it meets."""


_Operand = int | _Uniform


def bind(
    formula: Formula,
    dtypes: Mapping[int, str],
    numbers: Mapping[int, Number],
    order: Sequence[int],
    variables: Mapping[int, int] = MappingProxyType({}),
) -> Update:
    """Type a formula.

    Parameters
    ----------
    dtypes
        For each argument given as an array, its type. These become the fields, in this order.
    numbers
        For each argument given as a number, its value.
    order
        The stencil's axes in the order in which the arrays have them.
    variables
        For each argument that is a scalar of the scheme, its position among those.
    """
    updated = range(len(formula.outputs))
    floats = [dtypes[i] for i in updated if _is_float(dtypes[i])]
    real = max(floats or filter(_is_float, dtypes.values()), default="float64")
    stored = {i: real if _is_float(t) and i not in updated else t for i, t in dtypes.items()}
    fields = {argument: field for field, argument in enumerate(stored)}

    typer = _Typer(real)
    values: list[_Operand] = []
    for position, node in enumerate(formula.nodes):
        if isinstance(node, Literal):
            values.append(_Uniform(node.value))
        elif isinstance(node, Apply):
            values.append(typer.operation(node, [values[arg] for arg in node.args], position))
        elif (slot := node.field if isinstance(node, Read) else node.slot) in variables:
            values.append(typer.add(Variable(variables[slot], real)))
        elif slot in numbers or not isinstance(node, Read):
            values.append(_argument(numbers[slot], position))
        else:
            offset = tuple(node.offset[axis] for axis in order)
            values.append(typer.add(Read(fields[node.field], offset, stored[node.field])))

    outputs = []
    for i, output in enumerate(formula.outputs):
        if typer.is_float(values[output]) and not _is_float(stored[i]):
            raise BadTypeError(
                f"{formula.name} gives a float for {formula.fields[i]}, which is {stored[i]}. "
                "Convert the array with astype, or keep to integers (// in place of /)."
            )
        outputs.append(typer.cast(values[output], stored[i]))
    typed = dataclasses.replace(
        formula, fields=tuple(formula.fields[i] for i in stored), dtypes=tuple(stored.values())
    )
    return Update(typed.rewritten(typer, outputs), tuple(typer.scalars))


def _argument(number: Number | np.integer, position: int) -> _Uniform:
    if isinstance(number, np.integer):
        return _Uniform(int(number), position, number.dtype.name)
    return _Uniform(number, position)


def _is_float(dtype: str) -> bool:
    return dtype.startswith("float")


def _fits(value: Number, dtype: str) -> bool:
    return np.iinfo(dtype).min <= value <= np.iinfo(dtype).max


class _Typer(Builder):
    """Builds the typed nodes, with a cast wherever NumPy would convert."""

    def __init__(self, real: str) -> None:
        super().__init__()
        self.real = real
        self.scalars: list[Number] = []
        self._slots: dict[tuple[int, str], int] = {}

    def is_float(self, value: _Operand) -> bool:
        if isinstance(value, _Uniform):
            return isinstance(value.value, float)
        return _is_float(self.nodes[value].dtype)

    def operation(self, node: Apply, args: list[_Operand], position: int) -> _Operand:
        op = node.op
        if op in ("finite", "round") and not self.is_float(args[0]):
            return args[0]
        if op == "round":
            return args[1]
        if op == "finite":
            top = float(np.finfo(self.real).max)
            low = self.operation(Apply("maximum", ()), [args[0], _Uniform(-top)], position)
            return self.operation(Apply("minimum", ()), [low, _Uniform(top)], position)
        if node.dtype == WIDE:
            args = self._widened(args)
        uniforms = [arg for arg in args if isinstance(arg, _Uniform)]
        if len(uniforms) == len(args):
            varies = any(arg.origin is not None for arg in uniforms)
            value = _on_numbers(node, [arg.value for arg in uniforms])
            typed = [node.dtype] if op == "cast" else [arg.dtype for arg in uniforms if arg.dtype]
            dtype = np.result_type(*typed).name if typed and type(value) is int else ""
            return _Uniform(value, position if varies else None, "" if _is_float(dtype) else dtype)
        if op == "cast":
            return self.cast(args[0], node.dtype)
        if op == "where":
            common = self._common(args[1:])
            inputs, result = ["bool", common, common], common
        elif op in LOGICAL:
            inputs, result = ["bool"] * len(args), "bool"
        elif op in COMPARISONS:
            common = self._common(args)
            if "int" in common and not all(_fits(arg.value, common) for arg in uniforms):
                common = "int64" if "64" not in common else "float64"
            inputs, result = [common] * 2, "bool"
        else:
            inputs, result = self._loop(op, args)
        if op == "power" and not _is_float(result):
            self._check_exponent(args[1])
        return self.apply(op, *map(self.cast, args, inputs), dtype=result)

    def cast(self, value: _Operand, dtype: str) -> int:
        if isinstance(value, _Uniform):
            return self._uniform(value, dtype)
        node = self.nodes[value]
        if node.dtype == dtype:
            return value
        if isinstance(node, Apply) and node.op == "where":
            # np.where(alive, 1, 0) is an int64, but need not make the whole kernel that wide.
            sides = [self.nodes[arg] for arg in node.args[1:]]
            if all(isinstance(side, Literal) for side in sides):
                cast = [
                    self.add(Literal(evaluate("cast", [s.value], dtype).item(), dtype))
                    for s in sides
                    if isinstance(s, Literal)
                ]
                return self.apply("where", node.args[0], *cast)
        return self.apply("cast", value, dtype=dtype)

    def _widened(self, args: list[_Operand]) -> list[_Operand]:
        """Integers and booleans in 64 bits, as `np.sum` and `np.mean` take them."""
        common = self._common(args)
        if _is_float(common):
            return args
        wide = "uint64" if common == "uint64" else "int64"
        return [
            dataclasses.replace(arg, dtype=wide if arg.dtype else "")
            if isinstance(arg, _Uniform)
            else self.cast(arg, wide)
            for arg in args
        ]

    def _uniform(self, uniform: _Uniform, dtype: str) -> int:
        if "int" in dtype and not _fits(uniform.value, dtype):
            raise BadValueError(
                f"The number {uniform.value} does not fit in {dtype}, the type that it is used "
                "with. Convert the array, or the cell's value, with astype."
            )
        with np.errstate(over="ignore"):
            value = np.dtype(dtype).type(uniform.value).item()
        if uniform.origin is None:
            return self.add(Literal(value, dtype))
        slot = self._slots.setdefault((uniform.origin, dtype), len(self.scalars))
        if slot == len(self.scalars):
            self.scalars.append(value)
        return self.add(Scalar(slot, dtype))

    def _common(self, args: Sequence[_Operand]) -> str:
        kinds = [
            a.dtype or a.value if isinstance(a, _Uniform) else self.nodes[a].dtype for a in args
        ]
        common = np.result_type(*kinds).name
        return self.real if _is_float(common) else common

    def _loop(self, op: str, args: Sequence[_Operand]) -> tuple[list[str], str]:
        """The types of the arguments and the result of NumPy's loop for `op`."""
        common = self._common(args)
        try:
            loop = getattr(np, op).resolve_dtypes((*[np.dtype(common)] * len(args), None))
        except TypeError:
            raise BadTypeError(
                f"The stencil applies {op} to {common}, which NumPy does not allow. Put each "
                "comparison in parentheses before & or |, or convert the value with astype."
            ) from None
        names = [self.real if dtype.kind == "f" else dtype.name for dtype in loop]
        return names[:-1], names[-1]

    def _check_exponent(self, exponent: _Operand) -> None:
        if isinstance(exponent, _Uniform):
            if exponent.value >= 0:
                return
        elif not self.nodes[exponent].dtype.startswith("int"):
            return
        raise BadTypeError(
            "The stencil raises an integer to a power that is, or may be, negative. "
            "Make the base a float, or the exponent unsigned, with astype."
        )


def _on_numbers(node: Apply, args: Sequence[Number]) -> Number:
    """An operation on plain numbers, which gives the same whether 2 is typed as 2 or as 2.0."""
    if node.op in ("add", "subtract", "multiply", "negative", "power", "square", "reciprocal"):
        # As in Python: True + True is 2, 10 ** -1 is 0.1, and 10 ** 20 does not wrap around.
        rough = _on_floats(node, args)
        inverse = node.op == "reciprocal" or (node.op == "power" and args[1] < 0)
        if inverse or not abs(rough) < 2**63 or any(isinstance(arg, float) for arg in args):
            return rough
        args = [int(arg) for arg in args]
    elif any(isinstance(arg, int) and not -(2**63) <= arg < 2**64 for arg in args):
        return _on_floats(node, args)
    try:
        with np.errstate(all="ignore"):
            result: Number = evaluate(node.op, args, node.dtype).item()
    except TypeError:
        raise BadTypeError(
            f"The stencil applies {node.op} to {args}, which NumPy refuses."
        ) from None
    return result


def _on_floats(node: Apply, args: Sequence[Number]) -> Number:
    with np.errstate(all="ignore"):
        result: Number = evaluate(node.op, [float(arg) for arg in args], node.dtype).item()
    return result
