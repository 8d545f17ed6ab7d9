"""The memory in which the `cpu` back end adds up a stage's totals, row by row."""

from __future__ import annotations

import ctypes

import numpy as np
from numpy.typing import NDArray

from hpcarrays.backends.cpu.skewed.structs import Bounds
from hpcarrays.ir.operations import Reduce

_MOST_LANES = 8  # of float64, in the widest vector


class RowSums(ctypes.Structure):
    """A stage's totals over one box. `cpu/templates/totals.c` has the method.

    The results go to `totals`, which must be zero before each run. If tiles `cut_rows`, there is
    also room for the partial sums that a row carries from one to the next.
    """

    _fields_ = (
        ("bounds", Bounds),
        ("rows", ctypes.c_int64),
        ("row_sums", ctypes.c_void_p),
        ("carried", ctypes.c_void_p),
        ("totals", ctypes.c_void_p),
    )

    def __init__(
        self, reduce: Reduce, bounds: tuple[int, ...], cut_rows: bool, totals: NDArray[np.float64]
    ) -> None:
        rows = (bounds[3] - bounds[0]) * (bounds[4] - bounds[1])
        sums = sum(not total.largest for total in reduce.totals)
        carried = np.empty((sums, rows * cut_rows, _MOST_LANES))
        self._arrays = np.empty((sums, rows)), carried, totals
        addresses = (array.ctypes.data for array in self._arrays)
        super().__init__(bounds, rows, *addresses)
