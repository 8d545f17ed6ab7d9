"""Schemes by NumPy on whole arrays, in float64. It shares no code with the package.

A box is a (start, stop) for each axis, within the grid. A periodic axis has no images here.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Update(NamedTuple):
    """`function` gives new values for the first of `fields`; or, with `totals`, terms of those."""

    function: Callable
    fields: tuple
    box: tuple
    totals: tuple = ()


class Swap(NamedTuple):
    first: str
    second: str


class Spread(NamedTuple):
    """Adds the step's values around the points, times the field `scale`."""

    field: str
    scale: str
    cells: np.ndarray
    weights: np.ndarray


class Listen(NamedTuple):
    field: str
    cells: np.ndarray
    weights: np.ndarray


class Restrict(NamedTuple):
    """Along each axis, the coarse cell at `kept[i]` takes `weights[i]` of the three around it."""

    field: str
    box: tuple
    kept: list
    weights: list


class Interpolate(NamedTuple):
    """Along each axis, cell i gains `weights[i]` of the nearest kept cells at or on each side."""

    field: str
    box: tuple
    kept: list
    weights: list


def index(box):
    return tuple(slice(*span) for span in box)


class Oracle:
    """An array in `fields` has the grid's size along each axis, or 1 where it is broadcast.

    `restricted` is what `Restrict` writes, and `correction` what `Interpolate` reads.
    """

    def __init__(self, shape, periodic, fields, broadcast, correction):
        self.shape, self.periodic, self.broadcast = shape, periodic, broadcast
        self.fields = {name: np.array(values, float) for name, values in fields.items()}
        self.correction, self.restricted = np.array(correction), np.zeros_like(correction)
        self.heard, self.totals = [], []

    def do(self, operation, emitted=None):
        match operation:
            case Update(function, names, box, totals):
                results = function(*(_Cells(self, name, box) for name in names))
                for total, terms in zip(totals, results, strict=False):
                    self.totals.append((total, terms))
                for name, result in zip(() if totals else names, results, strict=False):
                    self.fields[name][index(box)] = result
            case Swap(first, second):
                self.fields[first], self.fields[second] = self.fields[second], self.fields[first]
            case Spread(name, scale, cells, weights):
                for share, value in zip(map(self._shares, cells, weights), emitted, strict=True):
                    self.fields[name] += self.fields[scale] * share * value
            case Listen(name, cells, weights):
                shares = map(self._shares, cells, weights)
                self.heard.append([(self.fields[name] * share).sum() for share in shares])
            case Restrict(name, box, kept, weights):
                rows = [
                    [self._line(axis, cell - 1, taps) for cell, taps in zip(*along, strict=True)]
                    for axis, along in enumerate(zip(kept, weights, strict=True))
                ]
                inside = np.ix_(*((a <= k) & (k < b) for k, (a, b) in zip(kept, box, strict=True)))
                self.restricted[inside] = _times(rows, self.fields[name])[inside]
            case Interpolate(name, box, kept, weights):
                matrices = map(_interpolation, kept, weights)
                self.fields[name][index(box)] += _times(matrices, self.correction)[index(box)]

    def read(self, name, box, offset):
        values = self.fields[name]
        for axis, ((start, stop), by) in enumerate(zip(box, offset, strict=True)):
            cells = np.arange(start, stop) + by
            if axis not in self.periodic and axis not in self.broadcast.get(name, ()):
                values = np.insert(values, self.shape[axis], 0, axis)
                cells[(cells < 0) | (cells >= self.shape[axis])] = -1
            values = values.take(cells, axis, mode="wrap")
        return values

    def _line(self, axis, first, weights):
        """Weights of the cells from `first` on, as a vector over the whole axis."""
        line = np.zeros(size := self.shape[axis])
        for cell, weight in enumerate(weights, first):
            if axis in self.periodic or 0 <= cell < size:
                line[cell % size] += weight
        return line

    def _shares(self, cell, weights):
        lines = map(self._line, range(len(cell)), cell - 3, weights)
        return functools.reduce(np.multiply.outer, lines)


class _Cells(NamedTuple):
    oracle: Oracle
    name: str
    box: tuple

    def __getitem__(self, offset):
        oracle, name, box = self
        return oracle.read(name, box, offset)


def _interpolation(kept, weights):
    matrix, before = np.zeros((len(weights), len(kept))), -1
    for cell, (first, second) in enumerate(weights):
        before += cell in kept
        matrix[cell, before] += first
        matrix[cell, (before + (cell not in kept)) % len(kept)] += second
    return matrix


def _times(matrices, array):
    for matrix in matrices:
        array = np.tensordot(array, np.array(matrix), (0, 1))
    return array
