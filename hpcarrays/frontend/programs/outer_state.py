"""Noticing that a program changes something outside its arguments, which a run would lose."""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
import pickle
import random
import types
from collections import deque
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from hpcarrays.frontend.programs.source_lines import is_users

_MISSING = object()
_ATOMS = bool, int, float, complex, str, np.generic


class OuterState:
    """The containers, attributes, arrays and generators that some code can reach by its names.

    Only the attributes that the code mentions are followed, so the search stays small.
    """

    def __init__(self, roots: Iterable[tuple[str, object]]) -> None:
        self._names = {"__call__", "__getitem__"}
        self._found: dict[int, tuple[str, object]] = {}
        roots, count = list(roots), 0
        while count < (count := len(self._names)):  # Each function that is found adds names.
            self._found.clear()
            left = deque(roots)
            while left:
                name, value = left.popleft()
                if not isinstance(value, _ATOMS) and id(value) not in self._found:
                    self._found[id(value)] = name, value
                    left.extend(self._parts(name, value))
        self._before = {key: self._state(value) for key, (_, value) in self._found.items()}

    @contextlib.contextmanager
    def arrays_locked(self) -> Iterator[None]:
        """Make its arrays read-only, so that an assignment fails at the user's own line."""
        arrays = [each for _, each in self._found.values() if _can_be_locked(each)]
        locked = [each for each in arrays if isinstance(each, np.ndarray)]
        for array in locked:
            array.flags.writeable = False
        try:
            yield
        finally:
            for array in sorted(locked, key=lambda array: isinstance(array.base, np.ndarray)):
                array.flags.writeable = True

    def undo_changes(self) -> list[tuple[str, object]]:
        """Put back the containers and attributes that have changed. Gives all that has, by name."""
        changed = []
        for key, (name, value) in self._found.items():
            before, now = self._before[key], self._state(value)
            keys = [k for k in before | now if before.get(k, _MISSING) is not now.get(k, _MISSING)]
            if isinstance(value, Iterator) or is_generator(value):
                changed += [(name, value)] * (before != now)
            elif keys and isinstance(value, dict | list | set | deque):
                changed.append((name, value))
                value.clear()
                if isinstance(value, dict):
                    value.update(before)
                else:
                    (value.update if isinstance(value, set) else value.extend)(before.values())
            else:
                for attribute in map(str, keys):
                    changed.append((f"{name}.{attribute}", value))
                    _put_back(value, attribute, before.get(attribute, _MISSING))
        return changed

    def _parts(self, name: str, value: object) -> Iterator[tuple[str, object]]:
        if isinstance(value, types.FunctionType) and is_users(value.__globals__.get("__name__")):
            self._names.update(names_in(value.__code__))
            yield from ((str(key), part) for key, part in self._state(value).items())
            defaults = *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()
            yield from ((f"a default of {name}", part) for part in defaults)
            yield from zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        elif (
            callable(value)
            and not isinstance(value, types.MethodType)
            and (inner := _wrapped_by(value))
        ):
            yield name, inner
        elif isinstance(value, types.MethodType | types.BuiltinMethodType):
            yield from ((name, getattr(value, part, None)) for part in ("__self__", "__func__"))
        elif isinstance(value, staticmethod | classmethod):
            yield name, value.__func__
        elif isinstance(value, functools.partial):
            yield from ((name, part) for part in (value.func, *value.args, value.keywords))
        elif isinstance(value, dict | list | tuple | deque):
            parts = value.items() if isinstance(value, dict) else enumerate(value)
            yield from ((f"{name}[{k!r}]", p) for k, p in parts if not isinstance(p, _ATOMS))
        else:
            is_cell = isinstance(value, types.CellType)
            for key, part in self._state(value).items():
                yield name if is_cell else f"{name}.{key}", part
            kinds = value.__mro__ if isinstance(value, type) else (type(value),)
            yield from ((kind.__name__, kind) for kind in kinds if is_users(kind.__module__))

    def _state(self, value: object) -> dict[object, object]:
        """What a value holds itself. Any other part of it has a state of its own."""
        if isinstance(value, dict):
            return dict(value)
        if isinstance(value, list | set | deque):
            return dict(enumerate(value))
        if is_generator(value):
            return {"state": pickle.dumps(value)}
        if isinstance(value, Iterator):
            is_count = isinstance(value, itertools.count)
            return {"state": repr(value) if is_count else operator.length_hint(value)}
        if isinstance(value, types.CellType):
            with contextlib.suppress(ValueError):  # It is not yet assigned.
                return {"cell_contents": value.cell_contents}
        held, names = _attributes(value), self._names
        if isinstance(value, types.FunctionType):
            names = set(names_in(value.__code__))
        return {name: held[name] for name in sorted(names & held.keys())}


def is_generator(value: object) -> bool:
    """Whether it is a source of random numbers, whose state can be read."""
    is_numpys = type(value).__module__.startswith("numpy.random") and not callable(value)
    return is_numpys or type(value) is random.Random


def names_in(code: types.CodeType) -> Iterator[str]:
    """The globals and attributes that some code may name, or the functions that it defines."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from names_in(constant)


def _attributes(value: object) -> Mapping[str, object]:
    """Those of one of the user's objects. A function's are its globals."""
    if isinstance(value, types.FunctionType):
        return value.__globals__ if is_users(value.__globals__.get("__name__")) else {}
    if isinstance(value, types.ModuleType):
        return vars(value) if is_users(value.__name__) else {}
    kind = value if isinstance(value, type) else type(value)
    if not (is_users(kind.__module__) or kind is types.SimpleNamespace):
        return {}
    held = {name: getattr(value, name, _MISSING) for name in getattr(kind, "__slots__", ())}
    return {
        name: part
        for name, part in {**held, **getattr(value, "__dict__", {})}.items()
        if not isinstance(getattr(kind, name, None), functools.cached_property)
    }


def _wrapped_by(value: object) -> object:
    """The function in a program, in one that Numba has compiled, or in a cache."""
    own = getattr(value, "__dict__", {})
    return own.get("py_func") or own.get("__wrapped__")


def _put_back(owner: object, attribute: str, value: object) -> None:
    if isinstance(owner, types.FunctionType):
        owner.__globals__.pop(attribute, None)
        owner.__globals__.update({} if value is _MISSING else {attribute: value})
    elif value is _MISSING:
        delattr(owner, attribute)
    else:
        setattr(owner, attribute, value)


def _can_be_locked(value: object) -> bool:
    """Whether it is an array that can be written to, and that NumPy would let be so again."""
    if not isinstance(value, np.ndarray) or not value.flags.writeable:
        return False
    try:
        value.flags.writeable = True
    except ValueError:
        return False
    return True
