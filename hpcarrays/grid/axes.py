"""Reading the axes and counts that users give."""

from __future__ import annotations

import numbers
from collections.abc import Hashable, Iterable, Sequence
from typing import Protocol, TypeGuard, TypeVar

from hpcarrays.errors import BadTypeError, BadValueError

T_co = TypeVar("T_co", covariant=True)

DimsLike = Hashable | Sequence[Hashable]
"""An axis or a dimension's name, or several."""


class ByAxis(Protocol[T_co]):
    """A dict from an axis or a dimension's name to a value.

    Unlike `Mapping[Hashable, T]`, it lets a type checker accept a `dict[str, T]`.
    """

    def items(self) -> Iterable[tuple[Hashable, T_co]]: ...


def is_integer(value: object) -> TypeGuard[int]:
    """Whether it is an integer, Python's or NumPy's, and not a bool."""
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def whole_number(value: object, what: str, least: int = 0) -> int:
    """`value` as an int of at least `least`; `what` starts the message if it is not one."""
    if not is_integer(value):
        raise BadTypeError(f"{what} must be a whole number, not {value!r}.")
    number = int(value)
    if number < least:
        raise BadValueError(f"{what} must be {least} or more, not {number}.")
    return number


def find_axis(key: object, names: Sequence[Hashable], argument: str) -> int:
    """The axis that a number or a dimension name in `argument` means.

    An array without labels has its axis numbers as `names`.
    """
    count = len(names)
    if is_integer(key) and -count <= int(key) < count:
        return int(key) % count
    if isinstance(key, Hashable) and not is_integer(key) and key in names:
        return names.index(key)
    raise BadValueError(
        f"{argument} names {key!r}, which the array does not have. Use one of {list(names)}."
    )
