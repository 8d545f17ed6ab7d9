"""The block program: set up once, and then solve, or apply the matrix or the preconditioner."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from hpcarrays.extension.runtime import Kept, Partition, RankContext, Result

from ..discretisation.axes import coarsenings
from ..discretisation.layout import LevelLayout
from ..discretisation.stencils import MatrixForm
from ..discretisation.system import System
from ..multigrid.coarsest import MOST_NODES
from ..multigrid.levels import Level
from .block_data import BlockData, Reals
from .conjugate_gradients import FusedCG, Method, MultigridCG
from .refinement import Iteration, IterationResult
from .stop_rule import StopRule

Task = Literal["solve", "apply", "precondition", "rhs"]
Solved = tuple[IterationResult, float | None]
"""How a solve ended, and the imbalance of a singular problem."""


@dataclass(frozen=True)
class PoissonProgram:
    """The block program for one `task`. `names` are those of its inputs.

    Its results are the task's array and, the first time, the `Kept` that later runs get.
    """

    system: System
    backend: str
    partition: Partition
    names: tuple[str, ...]
    task: Task
    rule: StopRule | None = None
    balance: bool = False

    def __call__(
        self, context: RankContext, chunks: Sequence[Reals | Kept[Level]]
    ) -> Result[Solved | None]:
        named = zip(self.names, chunks, strict=True)
        given = {name: chunk for name, chunk in named if not isinstance(chunk, Kept)}
        kept: Kept[Level] = next((chunk for chunk in chunks if isinstance(chunk, Kept)), Kept())
        if finest := kept.take(context):
            finest.rejoin(context)
        else:
            finest = self._set_up(context, given)
        data = BlockData(finest.block, self.system, given)
        multigrid = self.system.preconditioner == "multigrid"
        method: Method = MultigridCG(finest) if multigrid else FusedCG(finest.block)
        iteration = Iteration(finest.block, self.system, method, data)
        value = self._solve(data, iteration) if self.task == "solve" else None
        if value:
            array = data.read("x").astype(self.system.result_dtype, copy=False)
        else:
            array = self._linear(finest, data, method)
        finest.leave()
        kept.put(finest)
        return Result([array] if "kept" in self.names else [array, kept], value)

    def _set_up(self, context: RankContext, given: dict[str, Reals]) -> Level:
        system = self.system
        below = (
            coarsenings(system.axes, MOST_NODES) if system.preconditioner == "multigrid" else [[]]
        )
        form = MatrixForm(len(system.axes), system.varies, system.masked, finest=True)
        layout = LevelLayout(system.axes, form, system.dtype, below[0])
        jacobi = system.preconditioner == "jacobi"
        steps = layout.finest_steps(jacobi, system.singular, 1 / system.k)
        finest = Level(context, layout, self.backend, self.partition, steps)
        BlockData(finest.block, system, given).load_matrix()
        finest.descend_to(below[1:])
        return finest

    def _solve(self, data: BlockData, iteration: Iteration) -> Solved:
        assert self.rule
        data.load_source()
        imbalance = data.balance(self.balance) if self.system.singular else None
        return iteration.solve(self.rule, "guess" in self.names), imbalance

    def _linear(self, finest: Level, data: BlockData, method: Method) -> Reals:
        block, unit = finest.block, self.system.matrix_unit
        if self.task == "precondition":
            data.load_unknowns("r", "vector")
            method.start(1)
            method.look(False)
            factor = 1 / unit if self.system.preconditioner else 1
            return data.read_beside_held(method.correction, factor)
        if self.task == "apply":
            block.write("x", block.box, 0)
            data.load_unknowns("x", "vector")
            block.set(source=0, scale=1)
            block.run("residual")
            return data.read_beside_held("r", -unit)
        data.load_source()
        data.load_held_values()
        block.set(scale=1)
        block.run("residual")
        return data.read_beside_held("r", unit, data.read("x"))
