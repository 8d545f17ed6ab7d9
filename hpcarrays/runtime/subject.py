"""What a `Simulation` asks of the stencil or the program that it runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from hpcarrays.arrays import GridArray
from hpcarrays.grid.box import Box
from hpcarrays.grid.partition import Partition
from hpcarrays.ir.scheme import Scheme
from hpcarrays.runtime.block_run import BlockRun, BlockSetup
from hpcarrays.runtime.goal import Goal, Position
from hpcarrays.runtime.storage.checkpoint import CheckpointWriter
from hpcarrays.runtime.storage.identity import Identity
from hpcarrays.runtime.storage.snapshots import SnapshotWriter
from hpcarrays.runtime.teams.team import Placed

if TYPE_CHECKING:
    import xarray as xr


class Subject(Protocol):
    """A stencil or a program, with its own copies of its arguments.

    Attributes
    ----------
    names
        Of the arguments, as its identity has them.
    arrays, boxes
        What its fields start from, the `updated` ones first; and the cells that each fills, unless
        that is the whole grid.
    blocks
        Those that the user has asked for.
    most_kept
        The bytes of a run's fields past which its blocks aren't kept, however much room there is.
    """

    name: str
    names: tuple[str, ...]
    arrays: list[GridArray]
    boxes: list[Box | None]
    updated: int
    blocks: Partition | None
    metas: list[object]
    on_host: bool
    cut_costs: tuple[float, ...]
    most_kept: float

    @property
    def scheme(self) -> Scheme: ...

    def cell_bytes(self, on_device: bool) -> int:
        """What a run holds for each cell of the grid."""
        ...

    def start_from(self, fields: Sequence[Placed]) -> None:
        """Take these for the updated fields' inputs, and let go of those."""
        ...

    def identify(self) -> Identity: ...

    def take_earlier_form(self) -> str | None:
        """Become what an earlier release made of the same call, and say how that differs."""
        ...

    def check_unchanged(self, inputs: Sequence[Placed], identity: Identity) -> None:
        """An input that is read from a file may no longer be the one that the stores name."""
        ...

    def check_goal(self, goal: Goal, step: int) -> None:
        """Refuse a run from `step` that could not get there."""
        ...

    def block_run(
        self,
        setup: BlockSetup,
        start: Position,
        goal: Goal,
        saving: CheckpointWriter | None,
        recording: SnapshotWriter | None,
        restores: bool,
    ) -> BlockRun: ...

    def dataset(self, fields: Sequence[Placed], at: Position) -> xr.Dataset:
        """The results, with their labels."""
        ...

    def template(
        self, partition: Partition, names: Sequence[str] | None
    ) -> tuple[xr.Dataset, dict[str, Partition]]:
        """A snapshot of the arrays of those names that takes no memory; and each one's blocks."""
        ...

    def describe(self, setup: BlockSetup) -> str:
        """For `explain`."""
        ...
