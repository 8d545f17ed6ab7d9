"""The block program: set up once, and then solve, or apply the matrix or the preconditioner."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from hpcarrays.grid.partition import Partition
from hpcarrays.runtime.teams.team import RankContext, Result

from .axes import coarsenings
from .coarsest import MOST_NODES
from .iteration import Iteration, Outcome
from .levels import Level
from .loading import Data
from .methods import Method, OneSweep, WithMultigrid
from .stencils import Form
from .stopping import Goal
from .sweeps import Layout
from .system import System

Task = Literal["solve", "apply", "precondition", "rhs"]


class Kept:
    """A block's set-up, which Dask holds for the client. If it is spilled, it is made again."""

    finest: Level | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Kept, ()


@dataclass(frozen=True)
class Solving:
    """Its results are the task's array and what was `Kept`, which later runs get as a chunk."""

    system: System
    backend: str
    partition: Partition
    names: tuple[str, ...]
    task: Task
    goal: Goal | None = None
    balance: bool = False

    def __call__(self, context: RankContext, chunks: Sequence[Any]) -> Result:
        given = dict(zip(self.names, chunks, strict=True))
        holder = given.pop("kept", np.full((1,) * len(self.system.axes), Kept()))
        kept: Kept = holder.item()
        # A run that fails may leave anything in the fields.
        finest, kept.finest = kept.finest, None
        if context.collectives.all_reduce(finest is not None, np.minimum) and finest:
            finest.rejoin(context)
        else:
            del finest
            finest = self._set_up(context, given)
        data = Data(finest.block, self.system, given)
        multigrid = self.system.preconditioner == "multigrid"
        method: Method = WithMultigrid(finest) if multigrid else OneSweep(finest.block)
        iteration = Iteration(finest.block, self.system, method, data)
        value = self._solve(data, iteration) if self.task == "solve" else None
        if value:
            array = data.read("x").astype(self.system.result_dtype, copy=False)
        else:
            array = self._linear(finest, data, method)
        finest.rejoin(context)  # It lets go of this run's messages.
        kept.finest = finest
        return Result([array, holder], value)

    def _set_up(self, context: RankContext, given: dict[str, Any]) -> Level:
        system = self.system
        below = (
            coarsenings(system.axes, MOST_NODES) if system.preconditioner == "multigrid" else [[]]
        )
        form = Form(len(system.axes), system.varies, system.masked, finest=True)
        layout = Layout(system.axes, form, system.dtype, below[0])
        sweeps = layout.finest_sweeps(
            system.preconditioner == "jacobi", system.singular, 1 / system.k
        )
        finest = Level(context, layout, self.backend, self.partition, sweeps)
        Data(finest.block, system, given).load_matrix()
        finest.descend_to(below[1:])
        return finest

    def _solve(self, data: Data, iteration: Iteration) -> tuple[Outcome, float | None]:
        assert self.goal
        data.load_source()
        imbalance = data.balance(self.balance) if self.system.singular else None
        return iteration.solve(self.goal, "guess" in self.names), imbalance

    def _linear(self, finest: Level, data: Data, method: Method) -> Any:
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
