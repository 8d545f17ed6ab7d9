"""Reading the axes and counts that users give."""

from __future__ import annotations

import numbers
from collections.abc import Hashable, Sequence

from hpcarrays.errors import BadTypeError, BadValueError


def is_integer(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def whole_number(value: object, what: str, least: int = 0) -> int:
    """`value` as an int of at least `least`; `what` starts the message if it is not one."""
    if not is_integer(value):
        raise BadTypeError(f"{what} must be a whole number, not {value!r}.")
    number: int = int(value)  # type: ignore[call-overload]
    if number < least:
        raise BadValueError(f"{what} must be {least} or more, not {number}.")
    return number


def find_axis(key: object, names: Sequence[Hashable], argument: str) -> int:
    """The axis that a number or a dimension name in `argument` means.

    An array without labels has its axis numbers as `names`.
    """
    count = len(names)
    if is_integer(key) and key in range(-count, count):
        return range(-count, count).index(key) % count  # type: ignore[arg-type]
    if isinstance(key, Hashable) and not is_integer(key) and key in names:
        return names.index(key)
    raise BadValueError(
        f"{argument} names {key!r}, which the array does not have. Use one of {list(names)}."
    )
