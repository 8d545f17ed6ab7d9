"""The Zarr store through which snapshots are read."""

from __future__ import annotations

import asyncio
from pathlib import Path

from zarr.abc.store import ByteRequest
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import LocalStore

from hpcarrays.io.snapshot_files import SnapshotFiles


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
