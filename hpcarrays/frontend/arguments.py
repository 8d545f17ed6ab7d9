"""Reading the arguments of `iterate`, once, into a scheme and its arrays."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import SupportsFloat, cast

import dask.array as da
import numpy as np

from hpcarrays.arrays import GridArray
from hpcarrays.errors import BadTypeError, BadValueError
from hpcarrays.frontend.arrays import as_array, is_in_memory, on_grid
from hpcarrays.frontend.boundaries import parse_boundaries
from hpcarrays.frontend.field import Field
from hpcarrays.frontend.stencil import Stencil, field_arguments, recorded_now
from hpcarrays.frontend.stencil_scheme import stencil_scheme
from hpcarrays.grid.axes import find_axis
from hpcarrays.io.labels import axis_names, unlabelled
from hpcarrays.ir.arithmetic import FIELD_DTYPES
from hpcarrays.ir.formula import Formula, Number, Update
from hpcarrays.ir.scheme import Scheme
from hpcarrays.passes.types import bind


@dataclass(frozen=True)
class Arguments:
    """The parsed arguments of a stencil: the scheme to run, and the arrays to run it on.

    Attributes
    ----------
    recorded
        The stencil's formula, without types.
    arrays
        One per field, with the grid's axes. A field that is only read may have size 1 along some.
    given
        The updated fields as the user gave them, with their labels.
    names
        Of the grid's axes.
    order
        The axis that each of the stencil's indices stands for.
    scalars
        The arguments that are numbers, by position.
    """

    recorded: Formula
    scheme: Scheme
    arrays: list[GridArray]
    given: list[object]
    names: tuple[Hashable, ...]
    order: tuple[int, ...]
    scalars: dict[int, Number]

    @property
    def update(self) -> Update:
        """The typed formula, with its scalars."""
        assert self.scheme.stencil
        return self.scheme.stencil.update


def parse_arguments(
    stencil: Stencil,
    args: Sequence[object],
    kwargs: Mapping[str, object],
    boundary: object,
    dims: object,
) -> Arguments:
    """Check a call's arguments against the stencil, and build the scheme that they describe."""
    formula = recorded_now(stencil)
    try:
        call = stencil.__signature__.bind(*args, **kwargs)
    except TypeError as error:
        raise BadTypeError(f"The arguments do not suit {stencil!r}: {error}.") from None
    call.apply_defaults()
    wrapped = list(call.arguments.values())
    values: list[object] = [each.array if isinstance(each, Field) else each for each in wrapped]
    rules = [each.boundary if isinstance(each, Field) else None for each in wrapped]
    arrays, scalars = _split(formula, values, [rule is not None for rule in rules])
    updated = len(formula.outputs)

    shape = arrays[0].shape
    names = axis_names(values[0], len(shape))
    axes = _stencil_axes(dims, names, formula)
    for slot, array in arrays.items():
        arrays[slot] = on_grid(
            array, shape, formula.fields[slot], formula.fields[0], slot < updated
        )
    dtypes = tuple((slot, array.dtype.name) for slot, array in arrays.items())
    order = tuple(sorted(range(len(axes)), key=axes.__getitem__))
    update = _typed(formula, dtypes, _ScalarsKey(scalars), order)

    ascending, shapes = tuple(sorted(axes)), tuple(array.shape for array in arrays.values())
    own_rules = [rules[slot] for slot in arrays]
    edges = parse_boundaries(update.formula, names, ascending, boundary, own_rules, shapes)
    scheme = stencil_scheme(update, ascending, shapes, tuple(edges))
    given = values[:updated]
    return Arguments(formula, scheme, list(arrays.values()), given, names, tuple(axes), scalars)


class _ScalarsKey(dict[int, Number]):
    """The arguments that are numbers, as a cache key that tells 1 from 1.0, and 0.0 from -0.0."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(repr(self))

    def __eq__(self, other: object) -> bool:
        return repr(self) == repr(other)


@functools.lru_cache(maxsize=256)
def _typed(
    formula: Formula,
    dtypes: tuple[tuple[int, str], ...],
    numbers: _ScalarsKey,
    order: tuple[int, ...],
) -> Update:
    return bind(formula, dict(dtypes), numbers, order)


def _split(
    formula: Formula, values: Sequence[object], has_rules: Sequence[bool]
) -> tuple[dict[int, GridArray], dict[int, Number]]:
    """Sort the arguments into arrays and numbers, each by position.

    A number that is updated, or that has boundary rules of its own, counts as an array.
    """
    fields = field_arguments(formula)
    arrays: dict[int, GridArray] = {}
    scalars: dict[int, Number] = {}
    for slot, (name, value) in enumerate(zip(formula.fields, values, strict=True)):
        updated = slot < len(formula.outputs)
        if has_rules[slot] and slot not in fields:
            raise BadTypeError(
                f"{name} is given a boundary, but {formula.name} never indexes it. Pass it bare."
            )
        has_edges = updated or has_rules[slot]
        if isinstance(value, numbers.Real) and not has_edges:
            scalars[slot] = value if isinstance(value, int | float) else _number(value)
            continue
        grid = values[0] if getattr(value, "ndim", 0) else None
        array = as_array(unlabelled(value, name, grid, formula.fields[0]), name)
        if slot not in fields and not array.ndim and not is_in_memory(array):
            raise BadTypeError(
                f"{name} is a scalar of {formula.name}, but is lazy. Compute it first, or read "
                f"it as {name}{[0] * formula.ndim}."
            )
        if slot not in fields and array.ndim:
            raise BadTypeError(
                f"{name} is a scalar of {formula.name}, but is given an array of shape "
                f"{array.shape}. Pass a number, or read it as {name}{[0] * formula.ndim}."
            )
        _check_type(array, name, updated)
        if array.ndim or has_edges or not is_in_memory(array):
            arrays[slot] = array
        else:
            scalars[slot] = array.item()
    return arrays, scalars


def _number(value: SupportsFloat) -> Number:
    """Any real number as Python's, but for NumPy's integers, whose type counts in arithmetic."""
    if isinstance(value, np.integer):
        return cast(int, value)
    return int(value) if isinstance(value, numbers.Integral) else float(value)


def _check_type(array: GridArray, name: str, updated: bool) -> None:
    if isinstance(array._meta if isinstance(array, da.Array) else array, np.ma.MaskedArray):
        raise BadTypeError(
            f"{name} is a masked array, and a stencil would not see its mask. Fill it first, as "
            "with np.ma.filled(array, np.nan)."
        )
    dtype = array.dtype
    if dtype.name in FIELD_DTYPES or (not updated and dtype.name in ("bool", "float16")):
        return
    what = repr(array.item()) if is_in_memory(array) and not array.ndim else f"of type {dtype}"
    raise BadTypeError(
        f"{name} is {what}, which a stencil cannot {'update' if updated else 'use'}. Use float32, "
        f"float64 or integers{', as with astype(np.uint8)' * (dtype.kind == 'b')}."
    )


def _stencil_axes(dims: object, names: Sequence[Hashable], formula: Formula) -> list[int]:
    """The axis of the arrays that each of the stencil's indices stands for."""
    if len(names) < formula.ndim:
        raise BadValueError(
            f"{formula.name} reads {formula.ndim} dimensions, but {formula.fields[0]} has "
            f"{len(names)}. Give it an array with {formula.ndim} or more."
        )
    if dims is None:
        return list(range(len(names) - formula.ndim, len(names)))
    keys = dims if isinstance(dims, tuple | list | range) else [dims]
    axes = [find_axis(key, names, "dims") for key in keys]
    if len(axes) != formula.ndim or len(set(axes)) != len(axes):
        raise BadValueError(
            f"dims is {dims!r}, but {formula.name} reads {formula.ndim} dimensions. "
            "Name each of them once, in the order of the stencil's indices."
        )
    return axes
