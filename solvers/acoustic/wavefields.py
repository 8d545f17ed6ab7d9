"""Snapshots of the pressure: a Zarr store with a place for each, which the workers fill."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from hpcarrays.backends.pieces import Piece
from hpcarrays.errors import BadValueError, ExistingFileError, UnavailableError
from hpcarrays.layout.box import Box
from hpcarrays.layout.partition import Partition
from hpcarrays.resident.storage.folder import Claim, claimed, creating, is_vacant, writing
from hpcarrays.resident.storage.parallel import Writer, chunk_shape

from .plan import Plan

FORMAT = 1

_KEY = "hpcarrays_wavefields"


class Filming(NamedTuple):
    """The pressure of the first `shots` on a box of the model's nodes, every so many steps."""

    path: Path
    every: int
    window: Box
    shots: int


@dataclass(frozen=True)
class Film:
    """An open store. Here `window` is in cells of the grid with its layers."""

    claim: Claim
    every: int
    window: Box
    shots: int
    frames: int

    def write(self, writer: Writer, own: Piece, shot: int, step: int) -> None:
        """All blocks call it, and it writes if there is a frame at this step."""
        frame, rest = divmod(step, self.every)
        if rest or frame >= self.frames or shot >= self.shots:
            return
        shared, back = own.box & self.window, [-start for start in self.window.start]
        piece = Piece(shared.shift(back), own.view(shared).data if shared.size else None)
        with writing(self.claim.path):
            writer.on(self.window).write(self.claim.path / "pressure", piece, (shot, frame))


@contextlib.contextmanager
def open_film(filming: Filming, plan: Plan, survey: str) -> Iterator[Film]:
    """`survey` is a digest of the shots and the model."""
    path, every, window, shots = filming
    frames = int(plan.times[-1] / plan.grid.dt + 1e-6) // every + 1
    record = {"format": FORMAT, "survey": survey, "every": every}
    if not _is_there(path, record):
        _create(filming, plan, frames, record)
    # Zarr warns of a file in a group that is not its own, but not of one in an array.
    with claimed(path, path / "time") as claim:
        yield Film(claim, every, window.shift(plan.grid.model.start), shots, frames)


def _is_there(path: Path, record: dict[str, Any]) -> bool:
    import zarr

    if is_vacant(path):
        return False
    try:
        group: Any = zarr.open_consolidated(path, mode="r", zarr_format=2)
        stored = json.loads(group.attrs[_KEY])
        newer = stored["format"] > FORMAT
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RuntimeError):
        raise ExistingFileError(
            f"{path} exists, and is not a store of wavefields. Choose another path."
        ) from None
    if newer:
        raise UnavailableError(f"The snapshots {path} are of a later release. Upgrade hpcarrays.")
    if stored != record:
        raise BadValueError(
            f"The snapshots {path} are of another model, other shots or other settings. Choose "
            "another path, or delete them."
        )
    return True


def _create(filming: Filming, plan: Plan, frames: int, record: dict[str, Any]) -> None:
    import xarray as xr

    path, every, window, shots = filming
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
    dataset = xr.Dataset(
        {"pressure": (list(coords), unwritten)}, coords, {_KEY: json.dumps(record)}
    )
    chunks = (1, 1, *chunk_shape(Partition.whole(window.shape), dtype.itemsize))
    with creating(path) as new:
        encoding = {"pressure": {"chunks": chunks}}
        dataset.to_zarr(new, zarr_format=2, consolidated=True, encoding=encoding, compute=False)
