"""Snapshots: a Zarr store that the workers append steps to, and that xarray opens.

Readers go by its consolidated metadata, which is replaced once a snapshot is whole.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hpcarrays.backends.pieces import Piece
from hpcarrays.errors import BadTypeError, BadValueError, ExistingFileError, UnavailableError
from hpcarrays.layout.axes import whole_number
from hpcarrays.layout.partition import Partition
from hpcarrays.resident.storage.checkpoint import Checkpoint
from hpcarrays.resident.storage.folder import (
    Claim,
    claimed,
    creating,
    is_vacant,
    parse_path,
    writing,
)
from hpcarrays.resident.storage.identity import Identity, difference
from hpcarrays.resident.storage.parallel import Writer, chunk_shape
from hpcarrays.tracing.recording import span

if TYPE_CHECKING:
    import xarray as xr

FORMAT = 1

_KEY = "hpcarrays_snapshots"


@dataclass(frozen=True)
class Snapshots:
    """A Zarr store that gets a `Simulation`'s fields at each multiple of `every` steps, 0 too.

    Open it with `xarray.open_zarr`. The client and the workers must all see `path`.
    """

    path: str | os.PathLike[str]
    every: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", parse_path(self.path, "snapshots"))
        object.__setattr__(self, "every", whole_number(self.every, "every", 1))


@dataclass(frozen=True)
class Recording:
    """What the blocks need to append to a store, which has `count` snapshots up to step `last`."""

    claim: Claim
    every: int
    arrays: list[str]
    dim: str
    count: int
    last: int

    def append(self, writer: Writer, own: Sequence[Piece], step: int) -> Recording:
        """All blocks call it. A run that takes its steps again finds their snapshots there."""
        import zarr

        if step <= self.last:
            return self
        path = self.claim.path
        with writing(path), span("checkpoint", "snapshot"):
            if writer.leads:
                self.claim.verify()
                for name in [*self.arrays, self.dim]:
                    array = zarr.open_array(path / name, mode="r+")
                    array.resize((self.count + 1, *array.shape[1:]))
                array[self.count] = step
            writer.seat.collectives.barrier()
            for name, piece in zip(self.arrays, own, strict=True):
                writer.write(path / name, piece, (self.count,))
            if writer.leads:
                zarr.consolidate_metadata(path, zarr_format=2)
        return dataclasses.replace(self, count=self.count + 1, last=step)


def check_stores(checkpoint: object, snapshots: object) -> None:
    for value, kind in ((checkpoint, Checkpoint), (snapshots, Snapshots)):
        if not isinstance(value, kind | None):
            name = kind.__name__
            raise BadTypeError(f"{name.lower()} is {value!r}. Give a {name}(path, every=...).")
    if isinstance(checkpoint, Checkpoint) and isinstance(snapshots, Snapshots):
        first, second = Path(checkpoint.path), Path(snapshots.path)
        if first.is_relative_to(second) or second.is_relative_to(first):
            raise BadValueError(
                f"The checkpoint {first} and the snapshots {second} need folders apart."
            )


def stored_steps(
    path: Path, identity: Identity, names: tuple[str, ...]
) -> tuple[dict[str, Any], Any] | None:
    """The store's record and steps. It refuses all but this simulation's snapshots."""
    import zarr

    if is_vacant(path):
        return None
    try:
        group: Any = zarr.open_consolidated(path, mode="r", zarr_format=2)
        record = json.loads(group.attrs[_KEY])
        if record["format"] > FORMAT:
            raise UnavailableError(
                f"The snapshots {path} have format {record['format']}, and this release adds to "
                f"those up to {FORMAT}. Upgrade hpcarrays."
            )
        other, steps = difference(record["identity"], identity, names), group[record["dim"]][:]
    except UnavailableError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RuntimeError):
        raise ExistingFileError(
            f"{path} exists, and is not a whole store of snapshots. Choose another path."
        ) from None
    if other:
        raise BadValueError(
            f"The snapshots {path} were made with {other}. Choose another path, or delete them."
        )
    return record, steps


@contextlib.contextmanager
def open_snapshots(
    snapshots: Snapshots,
    identity: Identity,
    names: tuple[str, ...],
    partition: Partition,
    template: Callable[[], xr.Dataset],
) -> Iterator[Recording]:
    """Hold the store for one attempt at a run. `template` has the labels of one snapshot."""
    path = Path(snapshots.path)
    if not (found := stored_steps(path, identity, names)):
        _create(path, identity, partition, template())
    record, _ = found or stored_steps(path, identity, names) or ({}, None)
    # Zarr warns of a file in a group that is not its own, but not of one in an array.
    with claimed(path, path / record["dim"]) as claim:
        with writing(path):
            # What Zarr was writing when a run was killed.
            for file in list(path.rglob(f"*.{'[0-9a-f]' * 32}.partial")):
                file.unlink(missing_ok=True)
        _, steps = stored_steps(path, identity, names) or (None, [])
        last = int(steps[-1]) if len(steps) else -1
        yield Recording(claim, snapshots.every, record["arrays"], record["dim"], len(steps), last)


def _create(path: Path, identity: Identity, partition: Partition, one: xr.Dataset) -> None:
    dim = "snapshot_step" if "step" in {*one.variables, *one.dims} else "step"
    if nested := [name for name in one.variables if "/" in str(name)]:
        raise BadValueError(f"Zarr takes the name {nested[0]!r} for a path. Rename it for {path}.")
    # Coordinates are loaded, since their chunks need not suit Zarr.
    empty = one.drop_encoding().expand_dims({dim: np.zeros(0, np.int64)}).compute()
    arrays = list(map(str, one.data_vars))
    record = {"format": FORMAT, "identity": identity, "arrays": arrays, "dim": dim}
    # As text, so that the dataset can be saved as NetCDF.
    empty.attrs[_KEY] = json.dumps(record)
    encoding = {n: {"chunks": (1, *chunk_shape(partition, one[n].dtype.itemsize))} for n in arrays}
    with creating(path) as new:
        try:
            empty.to_zarr(
                new,
                zarr_format=2,
                consolidated=True,
                encoding=encoding | {dim: {"chunks": (4096,)}},
            )
        except (TypeError, ValueError, NotImplementedError) as error:
            raise BadTypeError(f"The labels cannot be stored in {path}: {error}") from None
