"""What each block does in one `run_to` of a `Simulation`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from hpcarrays.arrays import Array
from hpcarrays.backends.pieces import Piece, paste
from hpcarrays.frontend.stencil_scheme import STEP
from hpcarrays.grid.partition import Partition
from hpcarrays.ir.scheme import Scheme
from hpcarrays.runtime.block import ResidentBlock
from hpcarrays.runtime.convergence import Convergence
from hpcarrays.runtime.run_loop import Hook, RunLoop
from hpcarrays.runtime.storage.checkpoint import CheckpointWriter
from hpcarrays.runtime.storage.parallel import Writer
from hpcarrays.runtime.storage.snapshots import SnapshotWriter
from hpcarrays.runtime.teams.team import Kept, RankContext, Result


class Position(NamedTuple):
    """A step, and the largest change in it, if that was measured."""

    step: int
    change: float | None = None


class Goal(NamedTuple):
    """Where a run is to end: at `step`, or once a checked step changes nothing by `tolerance`."""

    step: int
    tolerance: float | None
    check_every: int

    def is_checked(self, step: int) -> bool:
        return self.tolerance is not None and not step % self.check_every

    def has_converged(self, at: Position) -> bool:
        if self.tolerance is None or at.change is None:
            return False
        return self.is_checked(at.step) and at.change <= self.tolerance


class Ending(NamedTuple):
    """How a run ended. `seconds` were spent on steps. `signal` is the one that was heard, or 0."""

    position: Position
    signal: int
    seconds: float
    backend: str


class BlockSetup(NamedTuple):
    """What a simulation's blocks are made from. They are kept from run to run while it holds.

    Attributes
    ----------
    depth, strategy
        The user's settings.
    keeps
        Whether there is room to keep the blocks beside the results.
    on_host
        Whether the results are NumPy's, wherever they were computed.
    """

    scheme: Scheme
    backend: str
    partition: Partition
    depth: int | None
    strategy: str
    keeps: bool
    on_host: bool


@dataclass(frozen=True)
class StencilRun:
    """The block program. Its results are the updated fields, and a `Kept` if it was given none.

    Attributes
    ----------
    restores
        Whether the updated fields come from the checkpoint. The chunks are the others, or else all.
        With a tolerance, more follow that say which cells were finite in the inputs. The last may
        be the `Kept` of the run before.
    """

    setup: BlockSetup
    start: Position
    goal: Goal
    saving: CheckpointWriter | None
    recording: SnapshotWriter | None
    restores: bool

    def __call__(
        self, context: RankContext, chunks: Sequence[Array | Kept[ResidentBlock]]
    ) -> Result[Ending]:
        for store in (self.saving, self.recording):
            if store:
                store.claim.verify()
        fields = self.setup.scheme.fields
        names = [name for name, field in fields.items() if field.constant or not self.restores]
        was_given = bool(chunks) and isinstance(chunks[-1], Kept)
        kept = cast("Kept[ResidentBlock]", chunks[-1] if was_given else Kept())
        inputs = cast("Sequence[Array]", chunks[: len(chunks) - was_given])
        if block := kept.take(context, self.start.step):
            block.rejoin(context)
        else:
            Kept.make_room()
            block = self._new_block(context, dict(zip(names, inputs, strict=False)))
        ending = _Steps(self, block, inputs[len(names) :]).run()
        arrays: list[object] = [*self._results(block)]
        if self.setup.keeps:
            block.leave()
            kept.put(block, ending.position.step, sum(own.data.nbytes for own in block.updated))
            arrays += [] if was_given else [kept]
        return Result(arrays, ending)

    def _new_block(self, context: RankContext, chunks: dict[str, Array]) -> ResidentBlock:
        scheme, backend, partition, depth, strategy, *_ = self.setup
        if self.saving and self.restores:
            box = partition.box(partition.index(context.link.rank))
            wanted = {name: f.dtype for name, f in scheme.fields.items() if not f.constant}
            own = [Piece(box, np.empty(box.shape, dtype)) for dtype in wanted.values()]
            forms = [(box, dtype) for dtype in wanted.values()]
            for field, piece in self.saving.restore(context, partition.shape, forms):
                paste([piece], own[field])
            chunks |= {name: piece.data for name, piece in zip(wanted, own, strict=True)}
        return ResidentBlock(context, scheme, backend, partition, depth, chunks, strategy)

    def _results(self, block: ResidentBlock) -> list[Array]:
        """Arrays that never change. A block that is not kept hands over its own, if it can."""
        space, results = block.space, []
        with space.stream(True):
            for own in block.updated:
                if not self.setup.on_host:
                    results.append(space.to_chunk(own.data.copy()))
                    continue
                host = space.to_host(own.data)
                if host is own.data and (self.setup.keeps or not host.flags.c_contiguous):
                    host = space.to_host(space.empty(host.shape, host.dtype))
                    host[...] = own.data
                results.append(host)
        return results


class _Steps:
    """The loop of one run on one block, with its tests of the tolerance and its stores."""

    def __init__(self, run: StencilRun, block: ResidentBlock, finite: Sequence[Array]) -> None:
        self._block, self._goal, self._at = block, run.goal, run.start
        self._saving, self._recording = run.saving, run.recording
        self._writer = Writer(block.context, block.partition, block.space)
        tolerance = run.goal.tolerance
        self._convergence = None if tolerance is None else Convergence(block, tolerance, finite)

    def run(self) -> Ending:
        goal, hooks = self._goal, []
        every = self._saving.every if self._saving else None
        if self._convergence:
            hooks.append(Hook(self._convergence.refuse_suspected_losses, goal.check_every))
            hooks.append(Hook(self._convergence.refuse_losses, every, at_end=True))
        # The snapshot goes first: a run that resumes from this step may not take it again.
        if self._recording:
            hooks.append(Hook(self._snapshot, self._recording.every, at_start=True))
        if self._saving:
            hooks.append(Hook(self._checkpoint, every, at_end=True))
        loop = RunLoop(self._block.context, self._block.depth)
        step = loop.run(
            self._advance, self._at.step, goal.step, hooks, lambda: goal.has_converged(self._at)
        )
        return Ending(self._at, loop.end(step), loop.seconds, self._block.backend)

    def _advance(self, step: int, count: int) -> None:
        change = None
        if self._convergence and self._goal.is_checked(step + count):
            change = self._convergence.advance(count)
        else:
            self._block.run(STEP, count)
        self._at = Position(step + count, change)

    def _snapshot(self, step: int) -> None:
        assert self._recording
        self._recording = self._recording.append(self._writer, self._block.updated, step)

    def _checkpoint(self, step: int) -> None:
        assert self._saving
        own = dict(zip(self._saving.names, self._block.updated, strict=False))
        self._saving = self._saving.save(self._writer, own, *self._at)
