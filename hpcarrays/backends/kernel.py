"""What every back end is given, and what it offers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

from hpcarrays.backends.pieces import Piece
from hpcarrays.errors import BadTypeError
from hpcarrays.grid.box import Box
from hpcarrays.passes.types import Update
from hpcarrays.plan.domain import Domain
from hpcarrays.tracing.recording import Label

T = TypeVar("T")


@dataclass(frozen=True)
class Problem:
    """A stencil on a grid. It runs over `axes`, in ascending order; other axes are a batch."""

    update: Update
    domain: Domain
    axes: tuple[int, ...]

    def on_array_axes(self, values: Sequence[T], batch: T) -> tuple[T, ...]:
        """One value per axis of the arrays, from one per axis of the stencil."""
        given = dict(zip(self.axes, values, strict=True))
        return tuple(given.get(axis, batch) for axis in range(len(self.domain.shape)))

    def label(self, backend: str) -> Label:
        formula = self.update.formula
        sizes = [np.dtype(dtype).itemsize for dtype in formula.dtypes]
        return Label(formula.name, backend, sum(sizes) + sum(sizes[: len(formula.outputs)]))


class Kernel(Protocol):
    """A problem, ready to run."""

    name: str

    def advance(
        self, fields: Sequence[Sequence[Piece]], box: Box, steps: int, room: Box, threads: int
    ) -> list[Any]:
        """The updated fields on `box`, one or more steps later.

        Parameters
        ----------
        fields
            For each field, pieces that hold the cells on which `box` depends. They lie inside
            the array, may have any strides, and are not changed.
        room
            The cells that the new arrays span. Those outside `box` are the caller's to fill.
        threads
            How many cores this process may keep busy, over all calls.
        """
        ...

    def round_steps(self, shape: tuple[int, ...]) -> tuple[int, int]:
        """The fewest steps with which `prepare` is at its best on such a block, and the most."""
        ...

    def hold(self, fields: Sequence[Sequence[Piece]], box: Box, steps: int) -> list[Piece]:
        """Each field on `box`, in buffers where up to `steps` steps can be taken in place.

        The first piece of each field is the one on `box`. A kernel holds one block at most.
        """
        ...

    def prepare(
        self,
        fields: Sequence[Sequence[Piece]],
        box: Box,
        steps: int,
        results: Sequence[Piece],
        threads: int,
    ) -> Callable[[], None]:
        """`advance` into `results`, as a call that can be repeated on whatever the arrays hold.

        The results may be the pieces that `hold` gave, which then come first in `fields`. Their
        cells outside `box` are lost.
        """
        ...


def check_type(piece: Piece, dtype: str) -> Piece:
    """Kernels read raw memory, and a Dask array's chunks can differ from what it says."""
    if piece.data.dtype.name != dtype:
        raise BadTypeError(
            f"The chunk at {piece.box.start} is of {piece.data.dtype}, but its Dask array says "
            f"{dtype}. Correct the dtype= of the call that made it."
        )
    return piece
