"""`Simulation`: a stencil whose blocks stay on their workers, and that goes on after a failure."""

from __future__ import annotations

import contextlib
import logging
import math
import numbers
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

import dask.array as da
import numpy as np

from hpcarrays.arrays import Array, GridArray, HostArray
from hpcarrays.backends.choice import affordable, check_backend, strategy_setting
from hpcarrays.errors import BadTypeError, BadValueError
from hpcarrays.frontend.arguments import parse_arguments
from hpcarrays.frontend.arrays import ChunksLike, is_in_memory
from hpcarrays.frontend.field import FieldLike
from hpcarrays.frontend.stencil import Stencil
from hpcarrays.frontend.stencil import stencil as as_stencil
from hpcarrays.grid.axes import DimsLike, whole_number
from hpcarrays.grid.boundary import BoundaryLike
from hpcarrays.grid.partition import Partition
from hpcarrays.io.labels import as_dataset
from hpcarrays.lazy.arrays import require_graphs
from hpcarrays.lazy.held_inputs import is_private, private_copy
from hpcarrays.plan.cost import depth_setting
from hpcarrays.plan.domain import Domain
from hpcarrays.runtime.capacity import check_room, parse_blocks, smallest_device
from hpcarrays.runtime.driver import Driver, Progress
from hpcarrays.runtime.load_balance import blocks_for
from hpcarrays.runtime.stencil_run import BlockSetup, Ending, Goal, Position, StencilRun
from hpcarrays.runtime.storage.checkpoint import Checkpoint, last_saved, open_checkpoint
from hpcarrays.runtime.storage.identity import identify, identify_array, with_one_frame
from hpcarrays.runtime.storage.snapshots import (
    Snapshots,
    check_stores,
    open_snapshots,
    stored_steps,
)
from hpcarrays.runtime.teams.team import Job, Outline, Placed, Team

if TYPE_CHECKING:
    import xarray as xr

_LAST_STEP = 2**62
_SHORT = 0.25  # seconds
_ROOMY = 0.4
"""The share of the memory below which a run keeps its blocks, and so needs up to twice as much."""


class Simulation:
    """A long run of a stencil, with no scheduler between its steps.

    The stencil, its arguments, `boundary`, `dims` and `backend` are as in `iterate`, and so are
    the bits of the result. The run is of the values that the arrays have now: those in memory
    are copied.

    Parameters
    ----------
    checkpoint
        If it holds this simulation, the run goes on from there. If it holds another, it is refused.
    snapshots
        Where the workers write the fields every so many steps.
    chunks
        The blocks, in any of Dask's forms. By default there is one for each worker.

    Examples
    --------
    >>> sim = Simulation(lambda u: u[-1] + u[1], np.array([0, 0, 1, 0, 0]), boundary=0)
    >>> sim.run_to(2)["u"].values
    array([1, 0, 2, 0, 1])
    >>> sim.step
    2
    """

    def __init__(
        self,
        stencil: Stencil | Callable[..., object],
        /,
        *args: FieldLike,
        boundary: BoundaryLike | Sequence[BoundaryLike] = "fixed",
        dims: DimsLike | None = None,
        chunks: ChunksLike | None = None,
        backend: str = "auto",
        checkpoint: Checkpoint | None = None,
        snapshots: Snapshots | None = None,
        **kwargs: FieldLike,
    ) -> None:
        require_graphs()
        check_stores(checkpoint, snapshots)
        self._given = given = parse_arguments(as_stencil(stencil), args, kwargs, boundary, dims)
        # A run reads its inputs later, and again after a failure.
        given.arrays[:] = map(private_copy, given.arrays)
        self._metas = [getattr(array, "_meta", array) for array in given.arrays]
        check_backend(backend, self._metas, lambda: False)
        self._blocks = parse_blocks(chunks, given.arrays[0], given.names)
        self._backend, self._checkpoint, self._snapshots = backend, checkpoint, snapshots
        self._names, self._updated = given.recorded.fields, len(given.recorded.outputs)
        # Labels that clash are refused now, and not after the run.
        self._labels = self._labelled(self._placeholders())
        self._variables = dict(self._labels.data_vars.variables)
        self._identity = identify(given) if checkpoint or snapshots else {}
        # Each field as it is at `_at`, if the workers still hold it.
        self._placed: list[Placed] = []
        # Which cells of each updated field were finite in the inputs.
        self._finite: list[Placed] = []
        # The blocks of the last run, and what they were made from and for.
        self._kept: list[Placed] = []
        self._setup: BlockSetup | None = None
        self._where: object = None
        self._at = self._stored_position()
        self._ending: Ending | None = None
        self._step_seconds = math.inf

    @property
    def step(self) -> int:
        """The step that the simulation has reached."""
        return self._at.step

    def run_to(
        self,
        step: int,
        tol: float | None = None,
        *,
        check_every: int = 100,
        progress: bool | None = None,
    ) -> xr.Dataset:
        """Run now, up to `step`.

        Parameters
        ----------
        tol
            Stop at the first multiple of `check_every` steps whose last step changed no cell by
            more than this. Cells that are NaN in the inputs, such as land, may stay so.
        progress
            Whether to show a bar. By default, only in a terminal or a notebook.

        Returns
        -------
        xarray.Dataset
            The updated fields, named after the stencil's arguments, as Dask arrays on the workers.
            They never change. `attrs["step"]` is their step; with `tol`, `attrs["converged"]` is 1
            or 0.

        Raises
        ------
        Interrupted
            After SIGTERM or SIGUSR1, once the checkpoint is written.
        FloatingPointError
            With `tol`, if a cell that was finite in the inputs no longer is.
        """
        goal = _parse_goal(step, tol, check_every)
        self._refuse_below(goal, self.step)
        progress_bar = Progress(self._given.recorded.name, goal.step, self.step, progress)
        driver = Driver(
            lambda: self._saved().step, self._state if self._checkpoint else None, progress_bar
        )
        try:
            ending = driver.run(lambda team: self._attempt(team, goal, driver))
        except BaseException:
            with contextlib.suppress(Exception):
                self._catch_up(self._saved())
            raise
        driver.stop_if_signalled(ending.signal)
        dataset = self._dataset([placed.lazy() for placed in self._placed[: self._updated]])
        dataset.attrs["step"] = self.step
        if tol is not None:
            dataset.attrs["converged"] = int(goal.has_converged(self._at))
        return dataset

    def _attempt(self, team: Team, goal: Goal, driver: Driver) -> Ending:
        setup, identity = self._set_up(team, goal), (self._identity, self._names)
        partition = setup.partition
        with contextlib.ExitStack() as stack:
            saving = recording = None
            if self._checkpoint:
                saving = stack.enter_context(open_checkpoint(self._checkpoint, *identity))
            saved = self._saved()
            self._refuse_below(goal, saved.step)
            self._catch_up(saved)
            if not (self._placed and all(map(team.holds, self._placed))):
                self._placed, self._at = [], saved
            if not (self._placed and all(map(team.holds, self._kept))):
                self._kept = []
            if saving and saving.last:
                driver.stop_if_signalled()
            if self._snapshots:
                store = open_snapshots(self._snapshots, *identity, partition, self._template)
                recording = stack.enter_context(store)

            restores = bool(saving and saving.last and not self._placed)
            arrays = self._placed or self._given.arrays[self._updated * restores :]
            inputs = team.place(arrays, partition)
            if not self._placed:
                self._check_unchanged(inputs)
            finite = [] if goal.tolerance is None else self._place_finite(team, partition)
            program = StencilRun(setup, self._at, goal, saving, recording, restores)
            name, cells = self._given.recorded.name, math.prod(partition.shape)
            outline = Outline(name, cells, self.step, goal.step)
            watched = driver.trap, driver.show, outline
            job = Job(program, partition, setup.backend, *watched, self._is_short(goal))
            results, ending = team.run(job, [*inputs, *finite, *self._kept])
        self._placed = [*results[: self._updated], *inputs[self._updated * (not restores) :]]
        self._kept += results[self._updated :]
        if steps := ending.position.step - self.step:
            self._step_seconds = ending.seconds / steps
        self._at, self._ending = ending.position, ending
        return last_ending(self)

    def _is_short(self, goal: Goal) -> bool:
        """Whether the run has its blocks already, writes nothing, and will soon be over."""
        is_bare = bool(self._kept) and not (self._checkpoint or self._snapshots)
        return is_bare and (goal.step - self.step) * self._step_seconds < _SHORT

    def _set_up(self, team: Team, goal: Goal) -> BlockSetup:
        """What the blocks are made from. While the workers and the settings stay, so does that."""
        workers, domain = team.workers, Domain.of(self._given.scheme)
        backend = check_backend(self._backend, self._metas, workers.have_gpus)
        depth, strategy = depth_setting(), strategy_setting()
        work = domain.box.size * (goal.step - self.step)
        partition = self._blocks
        if not partition:
            count = max(len(workers.memory), 1)
            partition = blocks_for(workers, domain.shape, count, domain.cut_costs, backend, work)
        where = workers, backend, partition, depth, strategy
        if not self._setup or where != self._where:
            share = self._check_room(team, partition, backend)
            strategy = affordable(strategy, share)
            on_host = isinstance(self._metas[0], np.ndarray)
            self._setup = BlockSetup(
                self._given.scheme, backend, partition, depth, strategy, share < _ROOMY, on_host
            )
            self._where, self._kept = where, []
        return self._setup

    def _place_finite(self, team: Team, partition: Partition) -> list[Placed]:
        held = self._finite and all(map(team.holds, self._finite))
        fields = self._given.arrays[: self._updated]
        masks = self._finite if held else list(map(_finite_cells, fields))
        self._finite = team.place(masks, partition)
        return self._finite

    def _check_unchanged(self, inputs: Sequence[Placed]) -> None:
        """An input that is read from a file may no longer be the one that the stores name."""
        stored = [each for each in self._identity.get("arguments", ()) if isinstance(each, dict)]
        names = self._given.update.formula.fields
        last_first = map(reversed, (inputs, self._given.arrays, stored, names))
        for placed, array, identity, name in zip(*last_first, strict=False):
            if not is_private(array) and identify_array(placed.lazy()) != identity:
                raise BadValueError(
                    f"The input {name} has changed since the Simulation was made, or gives other "
                    "values each time it is computed. Make a new Simulation, or persist it first."
                )

    def _stored_position(self) -> Position:
        """Where the stores say that the run is. It refuses those of another simulation."""
        try:
            return self._checked_position()
        except BadValueError as refusal:
            self._given = with_one_frame(self._given)
            self._identity = identify(self._given)
            try:
                position = self._checked_position()
            except BadValueError:
                raise refusal from None
        logging.getLogger("hpcarrays").warning(
            "The stored run holds one frame fixed in all fields, and goes on so. In a new run, "
            "each field's frame is as wide as its own expression reads."
        )
        return position

    def _checked_position(self) -> Position:
        if self._snapshots:
            stored_steps(Path(self._snapshots.path), self._identity, self._names)
        return self._saved()

    def _check_room(self, team: Team, partition: Partition, backend: str) -> float:
        """Refuse a grid that cannot fit, and give the share of the memory that it takes."""
        sizes = [np.dtype(dtype).itemsize for dtype in self._given.update.formula.dtypes]
        cells = math.prod(partition.shape)
        whole = [n for n, a in zip(sizes, self._given.arrays, strict=True) if a.size == cells]
        # An updated field is there as it came and as it is; a device has a third buffer.
        updated = sum(sizes[: self._updated])
        device = smallest_device(team.workers, backend)
        needed = sum(whole) + updated + sum(sizes) * bool(device)
        return check_room(partition, needed, team.workers, device)

    def _saved(self) -> Position:
        path = self._checkpoint and Path(self._checkpoint.path)
        last = path and last_saved(path, self._identity, self._names)
        return Position(last.step, last.change) if last else Position(0)

    def _catch_up(self, saved: Position) -> None:
        """The checkpoint is ahead after a run that failed, or one by another process."""
        if saved.step > self.step:
            self._placed, self._at = [], saved

    def _refuse_below(self, goal: Goal, step: int) -> None:
        if goal.step < step:
            fresh = " with another checkpoint" if self._checkpoint else ""
            raise BadValueError(
                f"The simulation is at step {step:,}, and cannot go back to {goal.step:,}. Give a "
                f"later step, or start a new one{fresh}."
            )

    def _state(self) -> str:
        """What the checkpoint holds, for the message of a run that a signal stops."""
        assert self._checkpoint
        return f"{self._checkpoint.path} is at step {self.step:,}"

    def _dataset(self, arrays: Sequence[da.Array]) -> xr.Dataset:
        """The results with their labels, whose axes may be in another order than the grid's."""
        dims = next(iter(self._variables.values())).dims
        data = {
            name: array if like.dims == dims else array.transpose([*map(dims.index, like.dims)])
            for (name, like), array in zip(self._variables.items(), arrays, strict=True)
        }
        return self._labels.copy(data=data)

    def _labelled(self, arrays: Sequence[Array | da.Array]) -> xr.Dataset:
        return as_dataset(dict(zip(self._names, arrays, strict=False)), self._given.given)

    def _template(self) -> xr.Dataset:
        """The labels, on arrays that take no memory, with their axes in the grid's order."""
        return self._labels.transpose(*next(iter(self._variables.values())).dims)

    def _placeholders(self) -> list[HostArray]:
        fields = self._given.arrays[: self._updated]
        return [np.broadcast_to(np.zeros((), a.dtype.name), a.shape) for a in fields]


class NamedSimulation(Simulation):
    """A simulation whose results and snapshots have the names of the DataArrays it was given."""

    def _labelled(self, arrays: Sequence[Array | da.Array]) -> xr.Dataset:
        given = cast("list[xr.DataArray]", self._given.given)
        return as_dataset({cast(str, g.name): a for g, a in zip(given, arrays, strict=True)}, given)


def last_ending(simulation: Simulation) -> Ending:
    assert simulation._ending
    return simulation._ending


def _finite_cells(array: GridArray) -> GridArray:
    """As small as it can be known to be: one cell that broadcasts, if all are finite."""
    everywhere = np.ones((1,) * array.ndim, bool)
    if array.dtype.kind != "f":
        return everywhere
    finite = np.isfinite(array)
    return everywhere if is_in_memory(finite) and finite.all() else finite


def _parse_goal(step: object, tol: object, check_every: object) -> Goal:
    last = whole_number(step, "The step to run to")
    if last > _LAST_STEP:
        raise BadValueError(f"The step to run to is {last}, past the limit of 2**62.")
    if tol is not None and (isinstance(tol, bool) or not isinstance(tol, numbers.Real)):
        raise BadTypeError(f"tol must be a number or None, not {tol!r}.")
    if tol is not None and not float(tol) >= 0:
        raise BadValueError(f"tol must be 0 or more, not {tol}.")
    tolerance = None if tol is None else float(tol)
    return Goal(last, tolerance, whole_number(check_every, "check_every", 1))
