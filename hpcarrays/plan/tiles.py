"""Cutting a round's work into skewed tiles, and sharing those among threads."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hpcarrays.grid.box import Span, hull
from hpcarrays.plan import dependences
from hpcarrays.plan.cost import cache_bytes
from hpcarrays.plan.dependences import Access

_ENDLESS = 2**60
_ENDS = (-math.inf, math.inf)
_LONGEST_ROW = 36_000  # bytes
_SKEWS_IN_A_BAND = 2  # at least, since the wedges are left to fewer threads

_Floats = NDArray[np.float64]


class Tiles(NamedTuple):
    """A round's tiles, and which of them can run side by side.

    Threads that share rows take cache lines from each other. So where the skew is slight, each
    thread has a band of planes that narrows on both sides, and the wedges between them come after.

    Attributes
    ----------
    cuts
        For planes, rows and cells: where each operation's tiles start, and the last one's end.
    bands
        Their tiles along the planes, or in one dimension along the row. No band depends on another,
        and no wedge on another.
    """

    cuts: list[NDArray[np.int64]]
    bands: list[Span]

    @property
    def cuts_rows(self) -> bool:
        """Whether a row is in more than one tile."""
        return bool(self.cuts[2].shape[1] > 2)

    @property
    def wedges(self) -> list[Span]:
        return [(before[1], after[0]) for before, after in itertools.pairwise(self.bands)]


def tiles_for(
    accesses: Sequence[Access],
    axes: Sequence[int],
    itemsize: int,
    alignment: int,
    threads: int,
    buffers: int = 1,
) -> Tiles:
    """The tiles along one to three `axes`. Along the last, they are cut at `alignment` cells.

    If each step passes over many `buffers`, the tiles have fewer rows.
    """
    whole = hull(access.region for access in accesses if access.region.size)
    shape = tuple(whole.shape[axis] for axis in axes)

    def cuts_at(axis: int, bounds: _Floats) -> _Floats:
        return dependences.cuts(accesses, axis, bounds, alignment if axis == axes[-1] else 1)

    @functools.cache
    def skew_along(axis: int) -> int:
        last = whole.stop[axis] - 1
        return int(last - cuts_at(axis, np.array([last])).min())

    def cuts_along(axis: int, size: int, sharers: int) -> tuple[_Floats, _Floats]:
        start, stop = whole.spans[axis]
        if size >= stop - start and (axis != axes[0] or sharers == 1):
            return np.array(_ENDS), np.tile(_ENDS, (len(accesses), 1))
        stop += skew_along(axis)  # The last tiles are skewed too, so they start beyond the end.
        count = -(-(stop - start) // (size * sharers)) * sharers
        bounds = np.linspace(start, stop, count + 1).round()
        bounds[[0, -1]] = _ENDS
        return bounds, cuts_at(axis, bounds)

    def in_bands(count: int) -> Tiles | None:
        """Split the planes into a band for each of `count` threads, unless wedges would meet."""
        sharers = count, threads // count, 1
        sizes = tile_shape_for(shape, itemsize, sharers[1])
        sizes = _for_many(sizes, shape, itemsize, buffers, sharers[1])
        (bounds, planes), *others = map(cuts_along, axes, sizes, sharers)
        each = (len(bounds) - 1) // count
        if count > 1:
            seams = each * np.arange(1, count)
            starts = dependences.starts(accesses, axes[0], bounds[seams])
            if (starts > planes[:, seams + each]).any():
                return None
            planes = np.maximum.accumulate(np.insert(planes, seams + 1, starts, 1), 1)
        *slower, cells = [planes, *(along for _, along in others)]
        cuts = [*slower, *[np.tile([0, 1], (len(accesses), 1))] * (3 - len(axes)), cells]
        bands = [(n * (each + 1), n * (each + 1) + each) for n in range(count)]
        return Tiles([np.clip(c, -_ENDLESS, _ENDLESS).astype(np.int64) for c in cuts], bands)

    flat = threads > 1 and len(axes) < 3  # In 3-D, bands measure no faster.
    tall = flat and shape[0] >= threads * _SKEWS_IN_A_BAND * (skew_along(axes[0]) + 1)
    return next(filter(None, map(in_bands, [threads, 1] if tall else [1])))


def tile_shape_for(shape: tuple[int, ...], itemsize: int, threads: int) -> tuple[int, ...]:
    """A tile's size, as measured on Zen 5, where the optimum is flat. Each thread needs a line."""
    if threads == 1 and 4 * math.prod(shape) * itemsize <= cache_bytes():
        return shape
    if len(shape) == 1:
        return (8192 // itemsize,)
    if len(shape) == 2:
        return 16, max(min(-(-shape[1] // threads) + 64, 8192 // itemsize), 512)
    cells = shape[2] if shape[2] * itemsize <= 4096 else 2048 // itemsize
    rows = min(cache_bytes() // (20 * cells * itemsize), -(-shape[1] // threads))
    return 4, max(rows, 8), cells


def _for_many(
    tile: tuple[int, ...], shape: tuple[int, ...], itemsize: int, buffers: int, threads: int
) -> tuple[int, ...]:
    """The tile for steps that pass over several buffers, all of which should fit in the cache.

    In two dimensions, a few long rows measure a third faster than many short ones, since the
    processor fetches ahead along a row.
    """
    if buffers == 1 or len(tile) == 1 or tile == shape:
        return tile
    *planes, rows, cells = tile
    if not planes:
        across = max(-(-shape[1] * itemsize // _LONGEST_ROW), threads)
        cells = shape[1] if across == 1 else max(shape[1] // across + 64, 512)
    fitting = 3 * cache_bytes() // (4 * buffers * itemsize * math.prod(planes) * cells)
    return *planes, min(rows, max(fitting & -2, 4)), cells
