"""The operations of the stencil language. NumPy defines what each one means."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

COMPARISONS = frozenset({"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"})
LOGICAL = frozenset({"logical_and", "logical_or", "logical_xor", "logical_not"})

_ARITHMETIC = """
    add subtract multiply divide floor_divide remainder fmod power negative positive absolute fabs
    sign square reciprocal minimum maximum fmin fmax copysign heaviside floor ceil trunc rint
    isnan isinf isfinite signbit bitwise_and bitwise_or bitwise_xor invert left_shift right_shift
"""
_FUNCTIONS = """
    sqrt cbrt hypot exp exp2 expm1 log log2 log10 log1p deg2rad rad2deg radians degrees
    sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh arcsinh arccosh arctanh
"""
TRANSCENDENTAL = frozenset(_FUNCTIONS.split()) - {"sqrt"}
UFUNCS = frozenset({*_ARITHMETIC.split(), *_FUNCTIONS.split(), *COMPARISONS, *LOGICAL})

FIELD_DTYPES = frozenset(
    {"float32", "float64", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))}
)

WIDE = "wide"
"""In place of a type, on a sum or a product in an array of cells: integers take 64 bits."""


def has_units(value: object) -> bool:
    """Whether it is a quantity of pint, unyt or Astropy, whose bare number would be another one."""
    quantity = hasattr(value, "__array_ufunc__")
    return quantity and (hasattr(value, "units") or hasattr(value, "unit"))


Reals = NDArray[np.bool | np.integer | np.floating]
"""What formulas compute on. Nothing in them is complex."""


def evaluate(op: str, args: Sequence[ArrayLike], dtype: str) -> Reals:
    """One operation, on arrays or numbers."""
    if op == "cast":
        return np.asarray(args[0]).astype(dtype)
    result: Reals = getattr(np, op)(*args)
    return result
