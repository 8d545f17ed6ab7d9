"""A stencil's steps on one block of a `Simulation`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hpcarrays.arrays import Array
from hpcarrays.backends.pieces import Piece, paste
from hpcarrays.frontend.stencil_scheme import STEP
from hpcarrays.runtime.block import ResidentBlock
from hpcarrays.runtime.block_run import BlockRun, result_of
from hpcarrays.runtime.convergence import Convergence
from hpcarrays.runtime.goal import Position
from hpcarrays.runtime.run_loop import Hook
from hpcarrays.runtime.storage.parallel import Part, Writer
from hpcarrays.runtime.teams.team import RankContext


@dataclass(frozen=True)
class StencilRun(BlockRun):
    """The block program of a stencil. `labels` are the updated fields' names in snapshots."""

    labels: Sequence[str]

    @property
    def given(self) -> list[str]:
        return [
            name for name, f in self.setup.scheme.fields.items() if f.constant or not self.restores
        ]

    def new_block(self, context: RankContext, chunks: dict[str, Array]) -> ResidentBlock:
        scheme, backend, partition, depth, strategy, *_ = self.setup
        if self.saving and self.restores:
            box = partition.box(partition.index(context.link.rank))
            wanted = {name: f.dtype for name, f in scheme.fields.items() if not f.constant}
            own = [Piece(box, np.empty(box.shape, dtype)) for dtype in wanted.values()]
            forms = [(partition.shape, box, dtype) for dtype in wanted.values()]
            for field, piece in self.saving.restore(context, dict(enumerate(forms))):
                paste([piece], own[field])
            chunks |= {name: piece.data for name, piece in zip(wanted, own, strict=True)}
        return ResidentBlock(context, scheme, backend, partition, depth, chunks, strategy)

    def steps(self, block: ResidentBlock, finite: Sequence[Array]) -> _StencilSteps:
        return _StencilSteps(self, block, finite)


class _StencilSteps:
    """Takes a stencil's steps, and tests its tolerance. See `Steps`."""

    def __init__(self, run: StencilRun, block: ResidentBlock, finite: Sequence[Array]) -> None:
        self._run, self._block, self._goal, self.at = run, block, run.goal, run.start
        self.longest, tolerance = block.depth, run.goal.tolerance
        self._convergence = None if tolerance is None else Convergence(block, tolerance, finite)

    def hooks(self, saves_every: int | None) -> list[Hook]:
        if not self._convergence:
            return []
        return [
            Hook(self._convergence.refuse_suspected_losses, self._goal.check_every),
            Hook(self._convergence.refuse_losses, saves_every, at_end=True),
        ]

    def advance(self, step: int, count: int) -> int:
        change = None
        if self._convergence and self._goal.is_checked(step + count):
            change = self._convergence.advance(count)
        else:
            self._block.run(STEP, count)
        self.at = Position(step + count, change)
        return count

    def parts(self, names: Sequence[str] | None) -> Mapping[str, Part]:
        block, saving = self._block, self._run.saving
        writer = Writer(block.context, block.partition, block.space)
        labels = saving.names if saving and names is None else self._run.labels
        own = zip(labels, block.updated, strict=False)
        return {name: Part(writer, piece) for name, piece in own if names is None or name in names}

    def results(self) -> list[Array]:
        """A block that is not kept hands over its own arrays, unless they are padded."""
        block, setup = self._block, self._run.setup
        with block.space.stream(True):
            arrays = [own.data for own in block.updated]
            are_whole = (isinstance(a, np.ndarray) and a.flags.c_contiguous for a in arrays)
            return [
                result_of(block, a, setup, whole and not setup.keeps)
                for a, whole in zip(arrays, are_whole, strict=True)
            ]
