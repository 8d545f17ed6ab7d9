"""Undoing the rounding in a coordinate's values."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray


def widened(values: NDArray[np.number]) -> NDArray[np.float64]:
    """Convert a coordinate to float64, and keep an evenly spaced axis even.

    That must be done here: afterwards, nobody could tell that it was rounded to a narrower type.
    """
    wide = values.astype(np.float64)
    if values.dtype.kind != "f" or values.itemsize >= 8 or values.ndim != 1 or values.size < 2:
        return wide
    if not np.isfinite(wide).all():
        return wide
    # The shortest decimals that give these ends are what their author wrote.
    even = np.linspace(float(str(values[0])), float(str(values[-1])), values.size)
    rounding = 2 * float(np.spacing(np.abs(values).max()))
    return tidied(even) if np.abs(even - wide).max() <= rounding else wide


def tidied(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Round off the error of a change of units: 0.07 km is 70 m, not 70.00000000000001.

    A model then gives the same bits in any unit.
    """
    largest = np.abs(values[np.isfinite(values)]).max(initial=0.0)
    return np.round(values, 13 - math.floor(math.log10(largest))) if largest else values
