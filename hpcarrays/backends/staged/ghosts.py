"""Filling ghost cells by strided copies, for NumPy's arrays and a device's alike."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from hpcarrays.arrays import Array, Index
from hpcarrays.backends.staged.storage import Buffer
from hpcarrays.grid.boundary import Constant, source_runs
from hpcarrays.grid.box import Box
from hpcarrays.ir.operations import Fill


def ghost_copies(fill: Fill, buffer: Buffer, box: Box) -> Iterator[tuple[Array, Index, Array]]:
    """The assignments that do `fill` on `box`: an array, an index into it, and the values."""
    box, axis, whole = buffer.distinct(box), fill.axis, (slice(None),) * len(box.start)
    if isinstance(fill.rule, Constant):
        value = np.full((1,) * len(whole), fill.rule.value, buffer.dtype)
        yield buffer.view(box), whole, buffer.space.from_chunk(value)
        return
    for cells, sources in source_runs(fill.rule, box.spans[axis], fill.size):
        ascending = buffer.view(box.with_span(axis, (min(sources), max(sources) + 1)))
        source = ascending[(*whole[:axis], slice(None, None, sources.step), *whole[axis + 1 :])]
        yield buffer.view(box.with_span(axis, (cells.start, cells.stop))), whole, source
