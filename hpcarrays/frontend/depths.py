"""Reading the depths and boundaries of halos, in the forms of Dask's `map_overlap` and beyond."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from hpcarrays.errors import BadValueError
from hpcarrays.grid.axes import find_axis, whole_number
from hpcarrays.grid.boundary import OVERLAP_WORDS, Edges, parse_sides
from hpcarrays.grid.box import Reach

MAX_DEPTH = 10_000_000


def parse_depth(depth: Any, ndim: int, names: Sequence[Hashable]) -> Reach:
    return tuple(map(_sides, per_axis(depth, 0, ndim, names, "depth")))


def parse_boundary(boundary: Any, ndim: int, names: Sequence[Hashable], dtype: Any) -> Edges:
    rules = per_axis(boundary, "none", ndim, names, "boundary")
    return tuple(parse_sides(rule, dtype, OVERLAP_WORDS) for rule in rules)


def per_axis(
    value: Any, default: Any, ndim: int, names: Sequence[Hashable], what: str
) -> list[Any]:
    """As in Dask, an array with fewer axes than the others counts its own from 0."""
    if isinstance(value, tuple):
        if what == "boundary" and any(extra != value[0] for extra in value[len(names) :]):
            raise BadValueError(
                f"boundary {value!r} has more entries than the array has axes. For a rule per "
                "side, write {axis: (before, after)}."
            )
        value = dict(enumerate(value[: len(names)]))
    if not isinstance(value, Mapping):
        return [default if value is None else value] * ndim
    found: dict[int, Any] = {}
    for key, entry in value.items():
        axis = find_axis(key, names, what)
        axis -= 0 if key == axis else len(names) - ndim
        if axis in found:
            raise BadValueError(f"{what} names axis {key!r} twice. Give it once.")
        found[axis] = entry
    return [default if found.get(axis) is None else found[axis] for axis in range(ndim)]


def _sides(depth: Any) -> tuple[int, int]:
    pair = depth if isinstance(depth, tuple | list) else (depth, depth)
    if len(pair) != 2:
        raise BadValueError(f"An axis has two sides, but its depth is {depth!r}. Give a pair.")
    before, after = (
        whole_number(int(d) if isinstance(d, float) and d.is_integer() else d, "depth")
        for d in pair
    )
    if max(before, after) > MAX_DEPTH:
        raise BadValueError(f"A depth of {depth} is past the limit of {MAX_DEPTH:,} cells.")
    return before, after
