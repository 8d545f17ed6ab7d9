"""The memory in which the `cpu` back end adds up a stage's totals, row by row."""

from __future__ import annotations

import ctypes
import math

import numpy as np
from numpy.typing import NDArray

from hpcarrays.backends.kernel_axes import bounds_on_three_axes
from hpcarrays.grid.box import Box
from hpcarrays.ir.scheme import Stage

_MOST_LANES = 8  # of float64, in the widest vector


class Tally(ctypes.Structure):
    """A stage's totals over one box. `cpu/templates/totals.c` has the method.

    The results go to `totals`, which must be zero before each run. If tiles `cut_rows`, there is
    also room for the partial sums that a row carries from one to the next.
    """

    _fields_ = (
        ("bounds", ctypes.c_int64 * 6),
        ("rows", ctypes.c_int64),
        ("row_sums", ctypes.c_void_p),
        ("carried", ctypes.c_void_p),
        ("totals", ctypes.c_void_p),
    )

    def __init__(self, stage: Stage, box: Box, cut_rows: bool, totals: NDArray[np.float64]) -> None:
        rows, sums = math.prod(box.shape[:-1]), sum(not total.largest for total in stage.totals)
        carried = np.empty((sums, rows * cut_rows, _MOST_LANES))
        self._arrays = np.empty((sums, rows)), carried, totals
        addresses = (array.ctypes.data for array in self._arrays)
        super().__init__(bounds_on_three_axes(box), rows, *addresses)
