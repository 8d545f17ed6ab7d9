"""Reading the options for a checkpoint and for snapshots."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hpcarrays.errors import BadValueError
from hpcarrays.grid.axes import is_integer
from hpcarrays.runtime.storage.checkpoint import Checkpoint
from hpcarrays.runtime.storage.snapshots import Snapshots


def parse_stores(
    checkpoint: tuple[Path | None, int | None],
    snapshots: tuple[Path | None, int | None],
    steps: int,
    others: Sequence[Path | None],
) -> dict[str, Any]:
    """Those arguments of a run, each from a path and its interval. `others` are read or written."""
    stores = {}
    for kind, (path, every), flag in (
        (Checkpoint, checkpoint, "--checkpoint-every"),
        (Snapshots, snapshots, "--snapshot-every"),
    ):
        name = kind.__name__.lower()
        if every is not None and (not is_integer(every) or every < 1 or not path):
            raise BadValueError(f"{flag} takes 1 or more, and goes with --{name} PATH.")
        for other in filter(None, others) if path else ():
            first, second = Path(str(path)).resolve(), other.resolve()
            if first.is_relative_to(second) or second.is_relative_to(first):
                raise BadValueError(f"--{name} {path} and {other} overlap. Choose another path.")
        if path:
            stores[name] = kind(path, every or max(steps // 10, 1))
    return stores
