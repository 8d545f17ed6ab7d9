"""Sums and largest values whose bits don't depend on the order of their terms.

Floats are summed in bins, after Demmel and Nguyen. Each term is cut, without error, into slices of
30 bits that lie at fixed powers of two. A bin adds its slices as integers. Only the three highest
bins that any term reaches are kept, which leaves at least 60 bits below the largest term.

A record holds a fold so far, in unsigned words. All zeros is a fold of nothing.

    level       the highest bin, whose unit is 2 ** (30 * (level - 35))
    three sums  that bin's and the next two. For integers the first is their sum, and for a largest
                value its key: bits that, without a sign, are in the order of the values.
    special     1 if a term was +inf, 2 if one was -inf, and 3 for both or for NaN
    lock        for the threads of the `cpu` back end

The compiled back ends do the same in `fold.c` and `records.c`.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hpcarrays.ir.formula import Number

RECORD_WORDS = 6

_BITS, _UNIT_LEVEL, _LOWEST_LEVEL = 30, 35, 2
_WORD, _SIGN = 2**64, 2**63

Record = Sequence[int]


def record_of(terms: NDArray[np.number], largest: bool) -> Record:
    """The fold of an array of float64, int64 or uint64."""
    if largest:
        return [0, _key(terms.max()), 0, 0, 0, 0]
    if terms.dtype.kind != "f":
        return [0, int(terms.sum()) % _WORD, 0, 0, 0, 0]
    most = np.abs(terms).max()
    if not np.isfinite(most):
        special = int((~(terms < np.inf)).any()) + 2 * int((~(terms > -np.inf)).any())
        return [0, 0, 0, 0, special, 0]
    level = max(((int(most.view(np.uint64)) >> 52) + 28) // _BITS, _LOWEST_LEVEL)
    rest, sums = terms * 2.0 ** (_BITS * (_UNIT_LEVEL - level)), []
    for _ in range(3):
        slices = np.rint(rest)
        sums.append(int(slices.astype(np.int64).sum()) % _WORD)
        rest = (rest - slices) * 2.0**_BITS
    return [level, *sums, 0, 0]


def merged(first: Record, second: Record, largest: bool) -> Record:
    """The fold of two folds' terms."""
    if largest:
        return max(first, second, key=lambda record: record[1])
    high, low = (first, second) if first[0] >= second[0] else (second, first)
    lower = [*[0] * (high[0] - low[0]), *low[1:4]]
    sums = [(a + b) % _WORD for a, b in zip(high[1:4], lower, strict=False)]
    return [high[0], *sums, first[4] | second[4], 0]


def value_of(record: Record, dtype: str, largest: bool) -> Number:
    """What a fold of terms of that type has come to."""
    level, first, second, third, special, _ = record
    if dtype == "uint64":
        return first
    if dtype == "int64":
        return first - _SIGN if largest else _signed(first)
    if largest:
        bits = first - _SIGN if first >= _SIGN else _WORD - 1 - first
        return float(struct.unpack("d", struct.pack("Q", bits))[0])
    if special:
        return (math.inf, -math.inf, math.nan)[special - 1]
    total = (_signed(first) << 2 * _BITS) + (_signed(second) << _BITS) + _signed(third)
    try:
        return math.ldexp(total, _BITS * (level - _UNIT_LEVEL - 2))
    except OverflowError:
        return math.copysign(math.inf, total)


def _signed(word: int) -> int:
    return word - _WORD * (word >= _SIGN)


def _key(value: np.number) -> int:
    if value.dtype.kind != "f":
        return int(value) + _SIGN * (value.dtype.kind == "i")
    if np.isnan(value):
        return _WORD - 1
    bits = int((value + 0.0).view(np.uint64))  # Of two zeros, NumPy may have picked either.
    return _WORD - 1 - bits if bits >= _SIGN else bits + _SIGN
