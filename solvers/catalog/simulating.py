"""The command's resident run, for a checkpoint, snapshots or a tolerance."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpcarrays.errors import BadValueError
from hpcarrays.io.labels import as_dataset
from hpcarrays.resident.simulation import Simulation
from hpcarrays.resident.storage.checkpoint import Checkpoint
from hpcarrays.resident.storage.snapshots import Snapshots

if TYPE_CHECKING:
    import xarray as xr


class NamedSimulation(Simulation):
    """Its results and snapshots keep the names of the input's variables."""

    def _labelled(self, arrays: Sequence[Any]) -> xr.Dataset:
        given = self._given.given
        return as_dataset({g.name: a for g, a in zip(given, arrays, strict=True)}, given)


def parse_stores(
    checkpoint: tuple[Path | None, int | None],
    snapshots: tuple[Path | None, int | None],
    steps: int,
    others: Sequence[Path | None],
) -> dict[str, Any]:
    """`Simulation`'s arguments, each from a path and its interval. `others` are read or written."""
    stores = {}
    for kind, (path, every), flag in (
        (Checkpoint, checkpoint, "--checkpoint-every"),
        (Snapshots, snapshots, "--snapshot-every"),
    ):
        name = kind.__name__.lower()
        if every is not None and (every < 1 or not path):
            raise BadValueError(f"{flag} takes 1 or more, and goes with --{name} PATH.")
        for other in filter(None, others) if path else ():
            first, second = Path(str(path)).resolve(), other.resolve()
            if first.is_relative_to(second) or second.is_relative_to(first):
                raise BadValueError(f"--{name} {path} and {other} overlap. Choose another path.")
        if path:
            stores[name] = kind(path, every or max(steps // 10, 1))
    return stores
