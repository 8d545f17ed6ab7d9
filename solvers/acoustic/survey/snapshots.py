"""Snapshots of the pressure: a Zarr store with a place for each, which the workers fill."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import dask.array as da
import numpy as np

from hpcarrays.errors import BadValueError
from hpcarrays.extension.runtime import Partition, Piece
from hpcarrays.extension.schemes import Box
from hpcarrays.extension.stores import (
    OF_WAVES,
    Part,
    SnapshotStore,
    Writer,
    chunk_shape,
    create_store,
    find_store,
    hold_store,
)

from .plan import SurveyPlan


class SnapshotRequest(NamedTuple):
    """The snapshots to take: of the first `shots`, on a box of nodes, every so many steps."""

    path: Path
    every: int
    window: Box
    shots: int


@dataclass(frozen=True)
class WavefieldStore(SnapshotStore):
    """An open store of snapshots. Its `window` is in cells of the grid with its layers."""

    every: int
    window: Box
    shots: int
    frames: int

    def write(self, writer: Writer, own: Piece, shot: int, step: int) -> None:
        """Write a block's pressure, if there is a frame at this step. All blocks call it."""
        frame, rest = divmod(step, self.every)
        if rest or frame >= self.frames or shot >= self.shots:
            return
        shared, back = own.box & self.window, [-start for start in self.window.start]
        piece = Piece(shared.shift(back), own.view(shared).data if shared.size else np.empty(0))
        self._fill(writer.context, {"pressure": Part(writer.on(self.window), piece)}, shot, frame)


@contextlib.contextmanager
def open_wavefields(
    request: SnapshotRequest, plan: SurveyPlan, survey: str
) -> Iterator[WavefieldStore]:
    """Claim the store for a request, and create it if it is new.

    `survey` is a digest of the shots and the model, which an old store must match.
    """
    path, every, window, shots = request
    frames = int(plan.times[-1] / plan.grid.dt + 1e-6) // every + 1
    record = {"survey": survey, "every": every}
    if not (found := find_store(path, OF_WAVES)):
        _create(request, plan, frames, record)
    elif any(found.record.get(key) != value for key, value in record.items()):
        raise BadValueError(
            f"The snapshots {path} are of another model, other shots or other settings. Choose "
            "another path, or delete them."
        )
    with hold_store(path, OF_WAVES, "time") as claim:
        yield WavefieldStore(claim, every, window.shift(plan.grid.model.start), shots, frames)


def _create(
    request: SnapshotRequest, plan: SurveyPlan, frames: int, record: dict[str, object]
) -> None:
    import xarray as xr

    path, every, window, shots = request
    vp, dtype = plan.medium.vp, np.dtype(plan.grid.dtype)
    coords = {
        "shot": np.arange(shots),
        "time": ("time", np.arange(frames) * every * plan.grid.dt, {"units": "s"}),
        **{
            dim: (dim, vp[dim].to_numpy()[slice(*span)], {"units": "m"})
            for dim, span in zip(plan.medium.dims, window.spans, strict=True)
        },
    }
    # Nothing of it is computed, so it needs no chunks of its own.
    unwritten = da.empty((shots, frames, *window.shape), dtype=dtype, chunks=-1)
    labels = xr.Dataset({"pressure": (list(coords), unwritten)}, coords)
    chunks = (1, 1, *chunk_shape(Partition.whole(window.shape), dtype.itemsize))
    create_store(path, OF_WAVES, record, labels, {"pressure": chunks})
