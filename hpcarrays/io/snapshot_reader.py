"""Reading a snapshot store so that damage is named, and never read as values."""

from __future__ import annotations

import asyncio
import os
from pathlib import Path

import xarray as xr
from zarr.abc.store import ByteRequest
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import LocalStore

from hpcarrays.errors import BadValueError, MissingFileError
from hpcarrays.io.snapshot_files import SnapshotFiles, kind_of


def read_snapshots(path: str | os.PathLike[str]) -> xr.Dataset:
    """The snapshots of a `Simulation` or of waves, lazily, as `xarray.open_zarr` gives them.

    Each chunk is checked as it is read. One that is changed, cut or missing raises an `OSError`
    that names its file, and the others can still be read.
    """
    folder = Path(path).expanduser().resolve()
    if not folder.exists():
        raise MissingFileError(f"There are no snapshots at {folder}.")
    if not (kind := kind_of(folder)):
        raise BadValueError(f"{folder} is not a store of snapshots. Open it with xarray.")
    dataset: xr.Dataset = xr.open_zarr(CheckedStore(folder, kind), consolidated=True, zarr_format=2)
    return dataset


class CheckedStore(LocalStore):
    """A read-only Zarr store that checks each chunk's file before it is read."""

    def __init__(self, path: Path, kind: str) -> None:
        super().__init__(path, read_only=True)
        self._files = SnapshotFiles(path, kind)

    async def get(
        self,
        key: str,
        prototype: BufferPrototype | None = None,
        byte_range: ByteRequest | None = None,
    ) -> Buffer | None:
        await asyncio.to_thread(self._files.check, key)
        return await super().get(key, prototype, byte_range)
