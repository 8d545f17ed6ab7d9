"""The stand-ins that a stencil's function is called with, which record what is done to them."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NoReturn, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike, NDArray

from hpcarrays.errors import BadTypeError, BadValueError
from hpcarrays.grid.axes import is_integer
from hpcarrays.ir.arithmetic import FIELD_DTYPES, UFUNCS, WIDE, has_units
from hpcarrays.ir.formula import Apply, Builder, Literal, Node, Read, Scalar

MAX_NODES = 20_000
MAX_REACH = 128


class FormulaRecorder(Builder):
    """Collects the nodes of a formula, during one call of a stencil's function."""

    def add(self, node: Node) -> int:
        if len(self.nodes) >= MAX_NODES:
            raise BadValueError(
                f"The stencil is past the limit of {MAX_NODES:,} reads and operations per cell. "
                "Split it into several stencils."
            )
        return super().add(node)

    def position(self, value: object) -> int:
        """The position of the node for a symbol or a number. A number gets a new node."""
        if isinstance(value, Symbol) and value.recorder is self:
            return value.position
        if isinstance(value, np.ndarray | np.generic) and value.ndim == 0 and not has_units(value):
            literal = self.position(value.item())
            typed = value.dtype.kind in "iu"
            return self.add(Apply("cast", (literal,), value.dtype.name)) if typed else literal
        if isinstance(value, bool | int):
            return self.add(Literal(value))
        if isinstance(value, numbers.Real):
            return self.add(Literal(float(value)))
        raise BadTypeError(
            f"A stencil computes with single real numbers, not with {type(value).__name__}. "
            "Pass an array as an argument and index it, or take its elements one by one."
        )

    def record(self, op: str, *args: object, dtype: str = "") -> Symbol:
        """Add an operation on symbols or numbers, and return the symbol for its result."""
        return Symbol(self, self.add(Apply(op, tuple(map(self.position, args)), dtype)))


class Symbol(NDArrayOperatorsMixin):
    """A number that is not known until the stencil runs."""

    def __init__(self, recorder: FormulaRecorder, position: int) -> None:
        self.recorder = recorder
        self.position = position
        self._in_array = False

    def __array__(
        self, dtype: DTypeLike | None = None, copy: bool | None = None
    ) -> NDArray[np.object_]:
        """Wrap the symbol in an array of objects, as NumPy asks for `np.sum([...])`.

        NumPy then adds them one by one, and this is the only sign that it would have widened them.
        """
        if dtype is not None and np.dtype(dtype).kind != "O":
            raise ValueError(f"a cell cannot be converted by np.{dtype}")
        self._in_array = True
        array = np.empty((), object)
        array[()] = self
        return array

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *args: object, **options: object
    ) -> Symbol | tuple[Symbol, Symbol]:
        # `total += x` arrives with `out=(total,)`. Like a Python number, a symbol never changes.
        out = options.get("out")
        if isinstance(out, tuple) and out[0] is args[0] and isinstance(args[0], Symbol):
            del options["out"]
        if ufunc is np.divmod:
            dividend, divisor = cast("tuple[Symbol, Symbol]", args)  # One may be a number.
            return dividend // divisor, dividend % divisor
        if ufunc.__name__ not in UFUNCS or method != "__call__" or options:
            _unsupported(ufunc.__name__, with_options=ufunc.__name__ in UFUNCS)
        in_array = any(isinstance(arg, Symbol) and arg._in_array for arg in args)
        widens = in_array and ufunc in (np.add, np.multiply)
        return self.recorder.record(ufunc.__name__, *args, dtype=WIDE if widens else "")

    def __array_function__(
        self,
        function: Callable[..., object],
        types: Collection[type],
        args: Sequence[object],
        options: Mapping[str, object],
    ) -> object:
        if function not in _FUNCTIONS:
            _unsupported(function.__name__)
        return _FUNCTIONS[function](self.recorder, *args, **options)

    def astype(self, dtype: DTypeLike) -> Symbol:
        name = np.dtype(dtype).name
        if name not in {*FIELD_DTYPES, "bool"}:
            raise BadTypeError(f"A stencil cannot use {name}. Use float32, float64 or an integer.")
        return self.recorder.record("cast", self, dtype=name)

    def clip(self, *args: Operand | None, **options: Operand | None) -> Symbol:
        return cast(Symbol, _clip(self.recorder, self, *args, **options))

    def __bool__(self) -> NoReturn:
        raise BadTypeError(
            "A stencil cannot use if, and, or, not, min or max on a cell's value or a scalar "
            "argument: they are not known yet. Use np.where(condition, a, b), &, |, ~, "
            "np.minimum or np.maximum."
        )

    def __float__(self) -> NoReturn:
        raise BadTypeError(
            "A stencil cannot turn a cell's value or a scalar argument into a Python number. Use "
            "NumPy's functions (np.sqrt, not math.sqrt) and .astype(), and keep indices and loop "
            "bounds constant."
        )

    __int__ = __index__ = __round__ = __float__

    def __getitem__(self, index: object) -> Symbol:
        raise BadTypeError(
            "Only a stencil's arguments can be indexed, and only once. Write u[0, 1], not u[0][1]."
        )

    def __setitem__(self, index: object, value: object) -> NoReturn:
        raise BadTypeError("A stencil cannot assign to cells. Return the next value instead.")

    def __iter__(self) -> NoReturn:
        raise BadTypeError("A stencil cannot loop over a field. Loop over offsets and index it.")


class ArgumentSymbol(Symbol):
    """An argument of the function: a field if it is indexed, a scalar if it is used bare."""

    def __init__(self, recorder: FormulaRecorder, slot: int, name: str) -> None:
        super().__init__(recorder, recorder.add(Scalar(slot)))
        self._slot = slot
        self._name = name

    def __getitem__(self, index: object) -> Symbol:
        indices = index if isinstance(index, tuple) else (index,)
        for i in indices:
            if not is_integer(i):
                what = "a computed index" if isinstance(i, Symbol) else f"the index {i!r}"
                raise BadTypeError(
                    f"{self._name} is read with {what}. Indices must be constant whole numbers, "
                    f"relative to the cell, as in {self._name}[-1, 0]."
                )
        offset = tuple(map(int, indices))
        if not 1 <= len(offset) <= 3:
            raise BadValueError(
                f"{self._name} is read with {len(offset)} indices. A stencil has 1 to 3 "
                "dimensions; further axes of the array are a batch and take no index."
            )
        if max(map(abs, offset)) > MAX_REACH:
            raise BadValueError(
                f"{self._name}{list(offset)} is past the limit of {MAX_REACH} cells for a "
                "stencil's reach. Indices are relative to the cell."
            )
        return Symbol(self.recorder, self.recorder.add(Read(self._slot, offset)))


Operand = Symbol | float | np.generic
"""What a stencil computes with: a symbol, or a number."""


def _unsupported(name: str, with_options: bool = False) -> NoReturn:
    raise BadTypeError(
        f"A stencil cannot use {name}{' in that form' if with_options else ''}. Use arithmetic, "
        "np.where, np.clip, and plain calls of NumPy's element-wise functions."
    )


def _clip(
    recorder: FormulaRecorder,
    value: Operand,
    a_min: Operand | None = None,
    a_max: Operand | None = None,
    **kw: Operand | None,
) -> Operand:
    low, high = kw.pop("min", a_min), kw.pop("max", a_max)
    if kw:
        _unsupported("clip", with_options=True)
    value = value if low is None else recorder.record("maximum", value, low)
    return value if high is None else recorder.record("minimum", value, high)


def _where(recorder: FormulaRecorder, *args: Operand) -> Symbol:
    if len(args) != 3:
        _unsupported("where", with_options=True)
    return recorder.record("where", *args)


def _select(
    recorder: FormulaRecorder,
    condlist: Iterable[object],
    choicelist: Iterable[Operand],
    default: Operand = 0,
) -> Operand:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = recorder.record("where", condition, choice, default)
    return default


def _nan_to_num(
    recorder: FormulaRecorder,
    x: Symbol,
    copy: bool = True,
    nan: Operand = 0,
    posinf: Operand | None = None,
    neginf: Operand | None = None,
) -> Operand:
    conditions = [np.isnan(x), x == np.inf, x == -np.inf]
    # The largest finite value depends on a type that is not known yet.
    finite = recorder.record("finite", x)
    high, low = (finite if value is None else value for value in (posinf, neginf))
    return _select(recorder, conditions, [nan, high, low], x)


def _round(recorder: FormulaRecorder, a: Symbol, decimals: int = 0) -> object:
    rounded = np.rint(a * 10.0**decimals) / 10.0**decimals if decimals else np.rint(a)
    # An integer stays as it is, and which this is shows once the types are known.
    return recorder.record("round", a, rounded) if decimals >= 0 else rounded


def _full_like(
    value: int, recorder: FormulaRecorder, a: Symbol, dtype: DTypeLike | None = None
) -> Symbol:
    full = recorder.record("where", True, value, a)
    return full if dtype is None else full.astype(dtype)


_FUNCTIONS: dict[Callable[..., object], Callable[..., object]] = {
    np.where: _where,
    np.clip: _clip,
    np.select: _select,
    np.nan_to_num: _nan_to_num,
    np.round: _round,
    np.around: _round,
    np.zeros_like: functools.partial(_full_like, 0),
    np.ones_like: functools.partial(_full_like, 1),
}
