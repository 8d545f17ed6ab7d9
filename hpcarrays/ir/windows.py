"""Windows: which element of an array each element of a view is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hpcarrays.arrays import NumpyLike


class IndexRun(NamedTuple):
    """The indices along one axis: `start + step * i`, where `i` counts along the axis `along`.

    With no such axis, the index is `start` throughout.
    """

    start: int
    step: int = 0
    along: int | None = None


class Window(NamedTuple):
    """A view of `shape`, with a run for each axis of its source.

    Along an axis that no run follows, the view repeats its elements. None follows one of size 1.
    """

    runs: tuple[IndexRun, ...]
    shape: tuple[int, ...]

    @classmethod
    def of(cls, runs: Sequence[IndexRun], shape: Sequence[int]) -> Window:
        kept = (
            r if r.along is not None and shape[r.along] != 1 else IndexRun(r.start) for r in runs
        )
        return cls(tuple(kept), tuple(shape))

    @classmethod
    def whole(cls, shape: Sequence[int]) -> Window:
        return cls.of([IndexRun(0, 1, axis) for axis in range(len(shape))], shape)

    @classmethod
    def broadcasting(cls, source: Sequence[int], shape: Sequence[int]) -> Window:
        """The view in which an array of shape `source` fills `shape`, as NumPy broadcasts it."""
        first = len(shape) - len(source)
        return cls.of(
            [IndexRun(0, 1, first + i) if n != 1 else IndexRun(0) for i, n in enumerate(source)],
            shape,
        )

    @classmethod
    def turning(cls, source: Sequence[int], order: Sequence[int | None]) -> Window:
        """The view whose axes are the source's in that `order`, with a new one for each None.

        Any that are left out must have size 1.
        """
        runs = [
            IndexRun(0, 1, order.index(a)) if a in order else IndexRun(0)
            for a in range(len(source))
        ]
        return cls.of(runs, [1 if axis is None else source[axis] for axis in order])

    @property
    def repeats(self) -> bool:
        """Whether it shows some element more than once."""
        followed = {run.along for run in self.runs}
        return any(size > 1 and axis not in followed for axis, size in enumerate(self.shape))

    @property
    def ranges(self) -> tuple[range, ...]:
        """The indices that it shows, along each axis of the source."""
        return tuple(
            range(start, start + 1)
            if along is None
            else range(start, start + step * self.shape[along], step)
            for start, step, along in self.runs
        )

    def then(self, outer: Window) -> Window:
        """The view `outer` of this view, as a view of this one's source."""
        runs = []
        for run in self.runs:
            if run.along is not None:
                start, step, along = outer.runs[run.along]
                run = IndexRun(run.start + run.step * start, run.step * step, along)
            runs.append(run)
        return Window.of(runs, outer.shape)

    def __call__(self, array: NumpyLike) -> NumpyLike:
        """This view of a NumPy, CuPy or Dask array."""
        pairs = list(zip(self.runs, self.ranges, strict=True))
        index = [run.start if run.along is None else as_slice(cells) for run, cells in pairs]
        array = array[(*index, ...)]
        followed = [run.along for run in self.runs if run.along is not None]
        if followed != sorted(followed):
            array = array.transpose(np.argsort(followed).tolist())
        if len(followed) < len(self.shape):
            array = array[
                tuple(slice(None) if a in followed else None for a in range(len(self.shape)))
            ]
        return array if array.shape == self.shape else np.broadcast_to(array, self.shape)


def as_slice(indices: range) -> slice:
    return slice(indices.start, None if indices.stop < 0 else indices.stop, indices.step)
