"""Reading a snapshot store so that damage is named, and never read as values."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from hpcarrays.errors import BadValueError, MissingFileError
from hpcarrays.io.snapshot_files import kind_of

if TYPE_CHECKING:
    import xarray as xr


def read_snapshots(path: str | os.PathLike[str]) -> xr.Dataset:
    """The snapshots of a `Simulation` or of waves, lazily, as `xarray.open_zarr` gives them.

    Each chunk is checked as it is read. One that is changed, cut or missing raises an `OSError`
    that names its file, and the others can still be read.
    """
    import xarray as xr

    from hpcarrays.io.checked_store import CheckedStore

    folder = Path(path).expanduser().resolve()
    if not folder.exists():
        raise MissingFileError(f"There are no snapshots at {folder}.")
    if not (kind := kind_of(folder)):
        raise BadValueError(f"{folder} is not a store of snapshots. Open it with xarray.")
    dataset: xr.Dataset = xr.open_zarr(CheckedStore(folder, kind), consolidated=True, zarr_format=2)
    return dataset
