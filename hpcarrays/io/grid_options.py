"""Parsing what a user says of a file's axes: their names, sizes, spacings and origins."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np

from hpcarrays.errors import BadTypeError, BadValueError

_AXES = {"x": "x", "y": "y", "z": "z", "depth": "z"}
_WANTED = {
    "shape": "whole numbers above zero",
    "spacing": "numbers of metres above zero",
    "origin": "numbers of metres",
}


def axis_name(name: Hashable) -> str | None:
    """Which of x, y and z a dimension's name means, if any."""
    return _AXES.get(str(name).strip().lower())


def parse_dims(dims: object, argument: str = "dims") -> tuple[str, ...]:
    """Two or three names, from a sequence or from text such as "zx" or "depth, x"."""
    words: Iterable[Hashable] = dims if np.iterable(dims) else ()
    if isinstance(dims, str):
        words = dims.replace(",", " ").split()
        words = list(words[0]) if len(words) == 1 else words
    names = [axis_name(word) for word in words]
    if None in names or len(set(names)) != len(names) or len(names) < 2:
        raise BadValueError(
            f"{argument}={dims!r} must name two or three of x, y and z, once each, as ('z', 'x')."
        )
    return tuple(map(str, names))


@dataclass(frozen=True)
class PerAxis:
    """An argument with a number for each axis, such as `shape`, `spacing` or `origin`.

    It was given as one number for all axes, a sequence in the axes' order, or some numbers by name.
    """

    argument: str
    values: tuple[float, ...] = ()
    names: tuple[str, ...] = ()

    @classmethod
    def parse(cls, argument: str, given: object) -> PerAxis:
        if given is None:
            return cls(argument)
        names: list[str | None] = []
        if isinstance(given, Mapping):
            names, values = [axis_name(key) for key in given], list(given.values())
        else:
            values = list(given) if np.iterable(given) and not isinstance(given, str) else [given]
        values = [v.item() if getattr(v, "shape", None) == () else v for v in values]
        problem = f"{argument}={given!r} must be {_WANTED[argument]}"
        if not values or not all(isinstance(v, Real) and not isinstance(v, bool) for v in values):
            raise BadTypeError(f"{problem}: one, a sequence, or a dict by axis.")
        if None in names or len(set(names)) < len(names):
            raise BadValueError(f"{argument}={given!r} must name only x, y and z, once each.")
        for value in values:
            fits = abs(value) < 2**63 and (value > 0 or argument == "origin")
            if not fits or (argument == "shape" and value != math.floor(value)):
                raise BadValueError(f"{problem}, and {value} is not.")
        return cls(argument, tuple(map(float, values)), tuple(map(str, names)))

    def over(self, dims: Sequence[str], hint: str = "") -> dict[str, float]:
        """The numbers that were given, by axis."""
        start = f"{self.argument} gives"
        end = f"but the file's axes are {', '.join(dims)}.{hint or ' Give one value for each.'}"
        if unknown := [name for name in self.names if name not in dims]:
            raise BadValueError(f"{start} {unknown[0]}, {end}")
        if self.names:
            return dict(zip(self.names, self.values, strict=True))
        if len(self.values) > 1 and len(self.values) != len(dims):
            raise BadValueError(f"{start} {len(self.values)} values, {end}")
        values = self.values * len(dims) if len(self.values) == 1 else self.values
        return dict(zip(dims, values, strict=False))
