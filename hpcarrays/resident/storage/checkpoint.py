"""Checkpoints. `docs/simulations.md` gives the format.

Each is written to a new group, and counts once the root's record names it. One rename does that.
"""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hpcarrays.backends.pieces import Piece
from hpcarrays.errors import BadValueError, ExistingFileError, StorageError, UnavailableError
from hpcarrays.layout.axes import whole_number
from hpcarrays.layout.box import Box
from hpcarrays.layout.partition import Partition
from hpcarrays.resident.storage.digest import digest_of_block
from hpcarrays.resident.storage.folder import (
    LOCK,
    OWNER,
    Claim,
    claimed,
    flush,
    parse_path,
    writing,
)
from hpcarrays.resident.storage.identity import Identity, difference
from hpcarrays.resident.storage.parallel import Writer, chunk_shape
from hpcarrays.resident.teams.team import Seat

FORMAT = 1

_KEY = "hpcarrays_checkpoint"
_ROOT, _NEXT_ROOT = "zarr.json", ".next.json"


@dataclass(frozen=True)
class Checkpoint:
    """Where a `Simulation` keeps its last step, so that a later one can go on from there.

    It is written at each multiple of `every` steps, at the end of each `run_to`, and on SIGTERM or
    SIGUSR1. The client and the workers must all see `path`.
    """

    path: str | os.PathLike[str]
    every: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", parse_path(self.path, "a checkpoint"))
        if self.every is not None:
            object.__setattr__(self, "every", whole_number(self.every, "every", 1))


@dataclass(frozen=True)
class Saved:
    """A whole checkpoint: its group, and the name and the digest of each array there."""

    step: int
    change: float | None
    group: str
    arrays: list[str]
    digests: list[str]


def last_saved(path: Path, identity: Identity, names: tuple[str, ...]) -> Saved | None:
    """It refuses a folder that holds anything but this simulation's checkpoint."""
    record = _read_record(path)
    if not record or not record["last"]:
        return None
    if other := difference(record["identity"], identity, names):
        raise BadValueError(
            f"The checkpoint {path} was made with {other}. Give the same arguments, or another "
            "path, or delete it to start anew."
        )
    return Saved(**record["last"])


@contextlib.contextmanager
def open_checkpoint(
    checkpoint: Checkpoint, identity: Identity, names: tuple[str, ...]
) -> Iterator[Saving]:
    """Hold the checkpoint for one attempt at a run."""
    path = Path(checkpoint.path)
    last_saved(path, identity, names)
    with writing(path):
        path.mkdir(parents=True, exist_ok=True)
    with claimed(path, path) as claim:
        last = last_saved(path, identity, names)
        if not last:
            with writing(path):
                _write_record(path, identity, None)
        _prune(claim)
        try:
            yield Saving(claim, identity, names, checkpoint.every, last)
        finally:
            with contextlib.suppress(OSError):
                _prune(claim)


@dataclass(frozen=True)
class Saving:
    """What the blocks need to read and write a checkpoint. All of them call each method."""

    claim: Claim
    identity: Identity
    names: tuple[str, ...]
    every: int | None
    last: Saved | None

    def is_due(self, step: int) -> bool:
        return self.every is not None and not step % self.every

    def save(self, writer: Writer, own: Sequence[Piece], step: int, change: float | None) -> Saving:
        if self.last and self.last.step == step:
            return self
        path, group = self.claim.path, f"step-{step}-{self.claim.token[:8]}"
        names, collectives = self.names[: len(own)], writer.seat.collectives
        with writing(path):
            if writer.leads:
                _create(path / group, names, own, writer.partition)
            collectives.barrier()
            mine = [writer.write(path / group / n, p) for n, p in zip(names, own, strict=True)]
            digests = collectives.all_reduce(np.array(mine, np.uint64), np.add)
            change = change if change is not None and np.isfinite(change) else None
            last = Saved(step, change, group, list(names), [f"{d:016x}" for d in digests.tolist()])
            if writer.leads:
                for folder, _, files in os.walk(path / group):
                    for name in [*({_ROOT} & set(files)), ""]:
                        flush(Path(folder, name))
                self.claim.verify()
                _write_record(path, self.identity, last)
                _prune(self.claim)
        return dataclasses.replace(self, last=last)

    def restore(self, seat: Seat, partition: Partition) -> list[Any]:
        """This block's part of each array. A missing chunk reads as zeros, so all is checked."""
        import zarr

        assert self.last
        path, box = self.claim.path, partition.box(partition.index(seat.link.rank))
        parts = []
        for name, like in zip(self.last.arrays, self.identity["arguments"], strict=False):
            try:
                array = zarr.open_array(path / self.last.group / name, mode="r")
                if (array.shape, array.dtype.name) != (partition.shape, like["dtype"]):
                    raise ValueError(f"it is {array.dtype} of shape {array.shape}")
                parts.append(array[box.within(Box.of_shape(array.shape))])
            except (
                OSError,
                ValueError,
                TypeError,
                KeyError,
                AttributeError,
                RuntimeError,
            ) as error:
                raise _damaged(path, f"{name} cannot be read: {error}") from None
        mine = np.array([digest_of_block(part, box) for part in parts], np.uint64)
        found = seat.collectives.all_reduce(mine, np.add).tolist()
        for name, digest, stored in zip(self.last.arrays, found, self.last.digests, strict=True):
            if f"{digest:016x}" != stored:
                raise _damaged(path, f"{name} is not what was written")
        return parts


def _create(folder: Path, names: Sequence[str], own: Sequence[Piece], partition: Partition) -> None:
    import zarr

    group = zarr.create_group(folder, zarr_format=3)
    for name, piece in zip(names, own, strict=True):
        dtype = piece.data.dtype
        group.create_array(
            name,
            shape=partition.shape,
            dtype=dtype,
            chunks=chunk_shape(partition, dtype.itemsize),
            compressors=None,
            dimension_names=[f"axis_{axis}" for axis in range(len(partition.shape))],
        )


def _read_record(path: Path) -> dict[str, Any] | None:
    foreign = ExistingFileError(f"{path} exists, and is not a checkpoint. Choose another path.")
    try:
        names = {entry.name for entry in path.iterdir()} - {LOCK, OWNER, _NEXT_ROOT}
        if not names:
            return None
        ours = (path / LOCK).exists() or any(name.startswith("step-") for name in names)
        if _ROOT not in names:
            raise _damaged(path, f"it has no {_ROOT}") if ours else foreign
        text = (path / _ROOT).read_bytes()
    except FileNotFoundError:
        return None
    except NotADirectoryError:
        raise foreign from None
    except PermissionError as error:
        raise StorageError(f"The checkpoint {path} cannot be read: {error.strerror}.") from None
    try:
        record: dict[str, Any] = json.loads(text)["attributes"][_KEY]
        if record["format"] > FORMAT:
            raise UnavailableError(
                f"The checkpoint {path} has format {record['format']}, and this release reads up "
                f"to {FORMAT}. Upgrade hpcarrays."
            )
        if record.pop("sha256") != _sha256(record):
            raise ValueError
    except (ValueError, KeyError, TypeError):
        raise _damaged(path, f"its {_ROOT} is not what was written") if ours else foreign from None
    return record


def _write_record(path: Path, identity: Identity, last: Saved | None) -> None:
    record = {"format": FORMAT, "identity": identity, "last": last and dataclasses.asdict(last)}
    attributes = {_KEY: record | {"sha256": _sha256(record)}}
    root = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    (path / _NEXT_ROOT).write_text(json.dumps(root, indent=1))
    flush(path / _NEXT_ROOT)
    (path / _NEXT_ROOT).replace(path / _ROOT)
    flush(path)


def _prune(claim: Claim) -> None:
    """Remove the checkpoint before the last, and what was never finished."""
    groups = list(claim.path.glob("step-*-" + "[0-9a-f]" * 8))
    claim.verify()
    record = _read_record(claim.path)
    for group in groups:
        if record and group.name != (record["last"] or {}).get("group"):
            shutil.rmtree(group, ignore_errors=True)


def _sha256(record: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()


def _damaged(path: Path, how: str) -> StorageError:
    return StorageError(
        f"The checkpoint {path} is damaged: {how}. Restore it from a copy, or delete it to start "
        "anew."
    )
