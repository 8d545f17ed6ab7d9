"""Judging from an earth model's values whether its axes were read in the right order."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from hpcarrays.arrays import GridArray

_LINES = 6
_SHORTEST = 12
"""Along fewer cells than this, a true model can be as rough as a scrambled one."""


def is_sideways(array: GridArray, depth: int) -> bool:
    """Whether `array` is layered along some axis, and hardly changes along the axis `depth`."""
    lines = [_lines(array, axis) for axis in range(array.ndim)]
    trends = [float(part.mean(axis=1).std()) for part in lines]
    spread = max(float(part.std()) for part in lines)
    return max(trends) > 0.7 * spread and trends[depth] < 0.25 * max(trends)


def is_scrambled(array: GridArray, other: GridArray) -> bool:
    """Whether `array` jumps from cell to cell, and `other`, its bytes reordered, does not."""
    rough = _roughness(array)
    return rough > 0.5 and rough > 2.5 * _roughness(other)


def _roughness(array: GridArray) -> float:
    """Second differences along the worst axis, over the values' spread. A slope counts nothing."""
    lines = [_lines(array, axis) for axis in range(array.ndim) if array.shape[axis] >= _SHORTEST]
    spread = max((float(part.std()) for part in lines), default=0.0)
    if not spread:
        return 0.0
    return max(float(np.abs(np.diff(part, 2, axis=0)).mean()) for part in lines) / spread


def _lines(array: GridArray, axis: int) -> NDArray[np.float64]:
    """A few whole lines along `axis`, as columns. They touch little of a large file."""
    box = [slice(n // (2 * _LINES), None, max(1, n // _LINES)) for n in array.shape]
    box[axis] = slice(None)
    with np.errstate(invalid="ignore"):
        lines = np.moveaxis(np.asarray(array[tuple(box)], dtype=np.float64), axis, 0)
    return np.where(np.abs(lines) < 1e30, lines, 0.0).reshape(array.shape[axis], -1)
