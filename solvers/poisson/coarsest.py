"""The last level, which is so small that its inverse is kept."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from hpcarrays.backends.space import Space
from hpcarrays.backends.staged.storage import Stored
from hpcarrays.layout.box import Box
from hpcarrays.stencils.schemes import Field

from .axes import unknown_nodes
from .sweeps import Layout

MOST_NODES = 99
"""OpenBLAS inverts a larger matrix on threads, which then spin for 0.1 s beside the kernels."""


class Coarsest:
    def __init__(self, layout: Layout, space: Space, alignment: int) -> None:
        self._layout, self._space = layout, space
        self.box = box = Box.of_shape(layout.shape)
        self._unknown = unknown_nodes(layout.axes) & box
        with space.lane(True):
            self.fields = {
                name: Stored.allocate(space, Field(box), box, layout.dtype, alignment, 0)
                for name in ("r", "z", *layout.coefficients)
            }

    def descend_to(self, coarsenings: object) -> None:
        """As a level does, once its matrix is written."""
        layout, nodes = self._layout, np.arange(self.box.size).reshape(self.box.shape)
        matrix = np.zeros((nodes.size,) * 2)
        for axis in range(len(layout.axes)):
            here, there = nodes.ravel(), np.roll(nodes, -1, axis).ravel()
            faces = self._faces(axis).ravel()
            for first, second in ((here, there), (there, here)):
                matrix[first, first] += faces
                matrix[first, second] -= faces
        sinks = self._read("sink", self.box).ravel() if layout.form.masked else np.zeros(1)
        matrix[np.diag_indices(nodes.size)] += sinks
        unknown = nodes[self._unknown.within(self.box)].ravel()
        matrix, count = matrix[np.ix_(unknown, unknown)], len(unknown)
        if count < nodes.size or sinks.any():
            self._inverse = np.linalg.inv(matrix)
        else:
            # Constants are the null space. Lifted to an ordinary eigenvalue, it can be taken out.
            lift = matrix.trace() / count or 1.0
            self._inverse = np.linalg.inv(matrix + lift / count) - 1 / (lift * count)

    def cycle(self) -> None:
        if (box := self._unknown).size:
            # einsum, because BLAS would wake threads that then spin beside the kernels'.
            solution = np.einsum("ij,j->i", self._inverse, self._read("r", box).ravel())
            with self._space.lane(True):
                self.fields["z"].write(box, solution.reshape(box.shape))

    def _faces(self, along: int) -> Any:
        if self._layout.form.varies:
            return self._read(f"T{along}", self.box)
        factors = [
            a.conductances if i == along else a.widths for i, a in enumerate(self._layout.axes)
        ]
        return functools.reduce(np.multiply.outer, factors)

    def _read(self, name: str, box: Box) -> Any:
        return np.asarray(self._space.to_host(self.fields[name].view(box)), np.float64)
