"""The command's resident run, for a checkpoint, snapshots or a tolerance."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from hpcarrays.io.labels import as_dataset
from hpcarrays.resident.simulation import Simulation

if TYPE_CHECKING:
    import xarray as xr


class NamedSimulation(Simulation):
    """Its results and snapshots keep the names of the input's variables."""

    def _labelled(self, arrays: Sequence[Any]) -> xr.Dataset:
        given = self._given.given
        return as_dataset({g.name: a for g, a in zip(given, arrays, strict=True)}, given)
