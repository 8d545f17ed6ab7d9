"""The names that a program sees while it is recorded.

NumPy tells a stand-in of most calls that it takes part in. But `np.zeros` would make a real array,
which a stand-in can't be assigned into, and `math.sqrt`, `min` and `float` want real numbers. So
the user's functions are copied, with globals in which such names have stand-ins too. The user's own
module is never changed.
"""

from __future__ import annotations

import builtins
import functools
import math
import operator
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import cast

import numpy as np

from hpcarrays.frontend.programs import indexing  # noqa: F401  It enters its handlers.
from hpcarrays.frontend.programs.calls import RECORDED, call_function, wrapped
from hpcarrays.frontend.programs.memory import Contents
from hpcarrays.frontend.programs.recorder import GraphRecorder, is_users
from hpcarrays.frontend.programs.stand_ins import (
    Function,
    Operand,
    StandIn,
    as_stand_in,
    has_stand_ins,
    new_array,
    node_of,
)
from hpcarrays.ir.array_graph import Value
from hpcarrays.ir.windows import Window

_MAKERS = np.zeros, np.ones, np.empty, np.full
_KINDS = dict.fromkeys(("floor", "ceil", "trunc"), int) | dict.fromkeys(
    ("isnan", "isinf", "isfinite", "isclose"), bool
)


class _TypeStandIn(type):
    """The class of stand-ins for `float`, `np.float32` and the like, which also name a type."""

    real: type
    convert: Function

    def __call__(cls, *args: object) -> object:
        return cls.convert(*args) if has_stand_ins(args) else cls.real(*args)

    def __instancecheck__(cls, value: object) -> bool:
        if not isinstance(value, StandIn):
            return isinstance(value, cls.real)
        one = np.ones((), value.dtype)
        return isinstance(
            one.item() if value.is_plain else one[()] if value.is_scalar else one, cls.real
        )

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.real

    def __hash__(cls) -> int:
        return hash(cls.real)


class _ModuleStandIn:
    """A module whose names are translated as they are asked for."""

    def __init__(self, module: types.ModuleType, namespace: Namespace) -> None:
        self._module, self._namespace = module, namespace

    def __getattr__(self, name: str) -> object:
        return self._namespace.translated(getattr(self._module, name), name)


class _UfuncStandIn:
    """A ufunc that also takes lists of stand-ins, as in `np.maximum.reduce([a, b, c])`."""

    def __init__(self, function: Function, recorder: GraphRecorder) -> None:
        self.real, self._recorder = function, recorder

    def __call__(self, *args: object, **options: object) -> object:
        stacked = (
            as_stand_in(self._recorder, a) if isinstance(a, list) and has_stand_ins(a) else a
            for a in args
        )
        return wrapped(self._recorder, self.real(*stacked, **_real_options(options)))

    def __getattr__(self, name: str) -> object:
        found = getattr(self.real, name)
        return _UfuncStandIn(found, self._recorder) if callable(found) else found


class Namespace:
    """Translates the values of the user's names, for one recording."""

    def __init__(self, recorder: GraphRecorder) -> None:
        self._recorder = recorder
        self._made: dict[int, tuple[object, object]] = {}
        self._watched: list[tuple[str, Callable[[], object], object]] = []
        own = {
            name: self._number_type(getattr(builtins, name)) for name in ("bool", "int", "float")
        }
        picks = {
            "min": functools.partial(self._pick, min, operator.lt),
            "max": functools.partial(self._pick, max, operator.gt),
        }
        self._builtins = {**vars(builtins), **own, **picks, "__import__": self._import}

    def translated(self, value: object, name: str = "") -> object:
        if id(value) not in self._made:
            self._made[id(value)] = value, value  # A function may name itself.
            self._made[id(value)] = value, self._translate(value, name)
        return self._made[id(value)][1]

    def reassigned(self) -> list[str]:
        """The globals and the outer variables that the program has assigned to."""
        return [name for name, now, before in self._watched if now() is not before]

    def _translate(self, value: object, name: str) -> object:
        module = str(getattr(value, "__module__", None))
        if isinstance(value, types.ModuleType):
            is_plain = value.__name__ in ("numpy", "numpy.linalg", "math") or is_users(
                value.__name__
            )
            return _ModuleStandIn(value, self) if is_plain else value
        if type(value) is np.ndarray and value.dtype.kind in "biufc":
            protest = f"{name} is not an argument, so a change to it would be lost. Pass it as one."
            contents = Contents(self._recorder, node_of(self._recorder, value), protest=protest)
            return StandIn(contents, Window.whole(value.shape))
        if isinstance(value, np.ufunc):
            return _UfuncStandIn(value, self._recorder)
        if isinstance(value, type):
            is_number = (
                issubclass(value, np.bool | np.integer | np.floating)
                and value in np.sctypeDict.values()
            )
            return self._number_type(value) if is_number or value is np.ndarray else value
        if isinstance(value, functools.partial):
            return functools.partial(
                cast(Function, self.translated(value.func)), *value.args, **value.keywords
            )
        if isinstance(value, types.MethodType) and is_users(module):
            return types.MethodType(cast(Function, self.translated(value.__func__)), value.__self__)
        if isinstance(value, types.FunctionType) and is_users(value.__globals__.get("__name__")):
            return self._copied(value)
        if not callable(value):
            return value
        # A program, or a function that Numba has compiled.
        if isinstance(
            inner := getattr(value, "py_func", None), types.FunctionType | functools.partial
        ):
            return self.translated(inner)
        if module.partition(".")[0] == "numpy" and not hasattr(value, "bit_generator"):
            return functools.partial(self._call_numpy, value)
        return functools.partial(self._call_math, value) if module == "math" else value

    def _copied(self, function: types.FunctionType) -> Function:
        names = {**function.__globals__, "__builtins__": self._builtins}
        cells = tuple(types.CellType() for _ in function.__closure__ or ())
        copy = types.FunctionType(
            function.__code__, names, function.__name__, function.__defaults__, cells
        )
        copy.__kwdefaults__ = function.__kwdefaults__
        self._made[id(function)] = function, copy
        for name in set(_names_in(function.__code__)):
            if name in names:
                names[name] = self.translated(names[name], name)
            self._watched.append((name, functools.partial(names.get, name), names.get(name)))
        for name, old, new in zip(
            function.__code__.co_freevars, function.__closure__ or (), cells, strict=True
        ):
            try:
                new.cell_contents = self.translated(old.cell_contents, name)
            except ValueError:  # It is not yet assigned.
                continue
            self._watched.append(
                (name, functools.partial(getattr, new, "cell_contents"), new.cell_contents)
            )
        return copy

    def _import(self, *args: object, **options: object) -> object:
        return self.translated(cast(Function, __import__)(*args, **options))

    def _call_numpy(self, function: Function, /, *args: object, **options: object) -> object:
        args, options = tuple(map(_real, args)), _real_options(options)
        if function in _MAKERS or (
            function in RECORDED and has_stand_ins([args, [*options.values()]])
        ):
            return call_function(self._recorder, function, args, options)
        return wrapped(self._recorder, function(*args, **options))

    def _call_math(self, function: Function, /, *args: object, **options: object) -> object:
        if not any(isinstance(arg, StandIn) for arg in args):
            return function(*args, **options)
        recorder, kind = self._recorder, _KINDS.get(function.__name__, float)
        if function in (math.modf, math.frexp, math.fsum, math.prod, math.dist):
            return function(*args, **options)
        numbers = [
            node_of(recorder, arg.item() if isinstance(arg, StandIn) else arg) for arg in args
        ]
        called = functools.partial(function, **options) if options else function
        return new_array(recorder, recorder.python(called, *numbers, kind=kind))

    def _number_type(self, real: type) -> type:
        def convert(value: object) -> object:
            array = as_stand_in(self._recorder, value)
            if issubclass(real, np.generic):
                return array.astype(real)
            number = node_of(self._recorder, array.item())
            return new_array(self._recorder, self._recorder.python(real, number, kind=real))

        names: dict[str, object] = {"real": real, "convert": staticmethod(convert)}
        if real is not np.ndarray:
            names |= dict.fromkeys(("dtype", "__numpy_dtype__"), np.dtype(real))
        return _TypeStandIn(real.__name__, (), names)

    def _pick(
        self,
        real: Function,
        is_better: Callable[[Value, Value], Value],
        *args: object,
        **options: object,
    ) -> object:
        """`min` or `max`, which keep the first of their arguments unless a later one is better."""
        if (
            len(args) == 1
            and isinstance(args[0], Operand)
            and cast(StandIn, args[0]).ndim == 1
            and not options
        ):
            return np.max(cast(Value, args[0])) if real is max else np.min(cast(Value, args[0]))
        given = list(cast("Sequence[object]", args[0] if len(args) == 1 else args))
        if options or not has_stand_ins(given) or any(np.ndim(cast(Value, each)) for each in given):
            return real(given, **options)
        recorder = self._recorder
        best, *others = nodes = [node_of(recorder, each) for each in given]
        if all(recorder.nodes[node].is_plain for node in nodes):
            kind = type(
                np.result_type(*(recorder.nodes[node].dtype for node in nodes)).type(1).item()
            )
            return new_array(recorder, recorder.python(real, *nodes, kind=kind) if others else best)
        for other in others:
            better = is_better(
                *(cast(Value, as_stand_in(recorder, new_array(recorder, n))) for n in (other, best))
            )
            best = recorder.where(node_of(recorder, better), other, best)
        return new_array(recorder, best)


def _real(value: object) -> object:
    return value.real if isinstance(value, _TypeStandIn | _UfuncStandIn) else value


def _real_options(options: Mapping[str, object]) -> dict[str, object]:
    return {name: _real(value) for name, value in options.items()}


def _names_in(code: types.CodeType) -> Iterator[str]:
    """The globals that some code may name, and the functions that it defines."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)
