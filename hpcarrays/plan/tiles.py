"""Cutting a round's work into leaning tiles, and sharing those among threads."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hpcarrays.backends.cpu.sweep.tiles import cache_bytes
from hpcarrays.backends.staged.work import Work
from hpcarrays.grid.box import Span, hull
from hpcarrays.plan import dependences as skew

_ENDLESS = 2**60
_ENDS = (-math.inf, math.inf)
_LEANS_IN_A_BAND = 2  # at least, since the wedges are left to fewer threads


class Tiles(NamedTuple):
    """Threads that share rows take cache lines from each other. So where tiles lean little, each
    thread has a band of planes that narrows on both sides, and the wedges between them come after.

    Attributes
    ----------
    cuts
        For planes, rows and cells: where each work's tiles start, and the last one's end.
    bands
        Their tiles along the planes. No band depends on another, and no wedge on another.
    """

    cuts: list[Any]
    bands: list[Span]

    @property
    def wedges(self) -> list[Span]:
        return [(before[1], after[0]) for before, after in itertools.pairwise(self.bands)]


def tiles_for(works: Sequence[Work], itemsize: int, alignment: int, threads: int) -> Tiles:
    accesses = [work.access for work in works]
    whole = hull(work.box for work in works if work.box.size)
    multiples = [*(1 for _ in whole.shape[1:]), alignment]

    @functools.cache
    def lean_along(axis: int) -> int:
        last = whole.stop[axis] - 1
        return int(last - skew.cuts(accesses, axis, [last], multiples[axis]).min())

    def cuts_along(axis: int, size: int, sharers: int) -> tuple[Any, Any]:
        start, stop = whole.spans[axis]
        if size >= stop - start and (axis or sharers == 1):
            return _ENDS, np.tile(_ENDS, (len(works), 1))
        stop += lean_along(axis)  # The last tiles lean too, so they start beyond the end.
        count = -(-(stop - start) // (size * sharers)) * sharers
        bounds = np.linspace(start, stop, count + 1).round()
        bounds[[0, -1]] = _ENDS
        return bounds, skew.cuts(accesses, axis, bounds, multiples[axis])

    def in_bands(count: int) -> Tiles | None:
        """None if two wedges would meet."""
        sharers = count, threads // count, 1
        sizes = tile_shape_for(whole.shape, itemsize, sharers[1])
        (bounds, planes), *others = map(cuts_along, itertools.count(), sizes, sharers)
        each = (len(bounds) - 1) // count
        if count > 1:
            seams = each * np.arange(1, count)
            starts = skew.starts(accesses, 0, bounds[seams])
            if (starts > planes[:, seams + each]).any():
                return None
            planes = np.maximum.accumulate(np.insert(planes, seams + 1, starts, 1), 1)
        cuts = [planes, *(along for _, along in others)]
        if len(cuts) == 2:
            cuts.insert(1, np.tile([0, 1], (len(works), 1)))
        bands = [(n * (each + 1), n * (each + 1) + each) for n in range(count)]
        return Tiles([np.clip(c, -_ENDLESS, _ENDLESS).astype(np.int64) for c in cuts], bands)

    flat = threads > 1 and len(whole.shape) == 2  # In 3-D, bands measure no faster.
    tall = flat and whole.shape[0] >= threads * _LEANS_IN_A_BAND * (lean_along(0) + 1)
    return next(filter(None, map(in_bands, [threads, 1] if tall else [1])))


def tile_shape_for(shape: tuple[int, ...], itemsize: int, threads: int) -> tuple[int, ...]:
    """As measured on Zen 5, where the optimum is flat. Each thread needs a line of tiles."""
    if threads == 1 and 4 * math.prod(shape) * itemsize <= cache_bytes():
        return shape
    if len(shape) == 2:
        return 16, max(min(-(-shape[1] // threads) + 64, 8192 // itemsize), 512)
    cells = shape[2] if shape[2] * itemsize <= 4096 else 2048 // itemsize
    rows = min(cache_bytes() // (20 * cells * itemsize), -(-shape[1] // threads))
    return 4, max(rows, 8), cells
