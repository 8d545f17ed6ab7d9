"""Reading the tasks that Dask's overlap builds. What has another form is not recognised."""

from __future__ import annotations

import operator
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeGuard, cast

from dask.array.chunk import getitem
from dask.array.core import concatenate_shaped
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.layers import ArrayOverlapLayer
from dask.task_spec import Alias, Task, TaskRef
from dask.typing import Key

from hpcarrays.arrays import Array
from hpcarrays.grid.partition import Index
from hpcarrays.lazy.arrays import BlockKey

Concatenate = Callable[[list[Array], Sequence[int]], Array]
"""Joins the parts of a padded block, given how many there are along each axis."""


@dataclass(frozen=True)
class ChunkView:
    """A task's result, indexed by each of `slices` in turn."""

    key: BlockKey
    slices: tuple[tuple[slice, ...], ...] = ()

    def of(self, value: Array) -> Array:
        """The viewed part of `value`, which is the task's result."""
        for index in self.slices:
            value = value[index]
        return value

    def __hash__(self) -> int:
        return hash((self.key, repr(self.slices)))  # A slice has no hash before Python 3.12.


class Join(NamedTuple):
    """The task that pads one block: `function(views, shape)` joins `centre` and its halos."""

    function: Concatenate
    views: list[ChunkView]
    shape: Sequence[int]
    centre: BlockKey


def read_joins(
    name: str, layer: ArrayOverlapLayer, graph: HighLevelGraph, live: Container[Key]
) -> dict[Index, Join]:
    """The layer's blocks that are in `live`, or none if any is of an unknown form."""
    tasks = cast("Mapping[BlockKey, object]", layer)
    found = {key[1:]: task for key, task in tasks.items() if key[0] == name and key in live}
    centres = {index: _follow(ChunkView((layer.name, *index)), graph, False).key for index in found}
    blocks = set(centres.values())
    joins = {}
    for index, task in found.items():
        if not (isinstance(task, tuple) and len(task) == 3 and task[0] is concatenate_shaped):
            return {}
        views = []
        for key in task[1]:
            if (view := _as_view(layer.get(key))) is None:
                return {}
            # A periodic or reflecting boundary is a slice of a block, too.
            far, near = _follow(view, graph, True), _follow(view, graph, False)
            views.append(far if far.key in blocks and near.key not in blocks else near)
        joins[index] = Join(task[0], views, task[2], centres[index])
    sizes_known = all(size == size for sizes in layer.chunks for size in sizes)
    return joins if sizes_known else {}


def _follow(view: ChunkView, graph: HighLevelGraph, through_slices: bool) -> ChunkView:
    """The same values, from as early a task as aliases, and perhaps slices, lead to."""
    while isinstance(layer := graph.layers.get(view.key[0]), MaterializedLayer):
        source = None if layer.annotations else _as_view(layer.get(view.key))
        if source is None or (source.slices and not through_slices):
            break
        view = ChunkView(source.key, source.slices + view.slices)
    return view


def _as_view(task: object) -> ChunkView | None:
    """The task as a view of another task's result, if it is an alias or a plain slice."""
    if isinstance(task, Alias):
        task = task.target
    elif isinstance(task, Task) and not task.kwargs:
        task = (task.func, *(arg.key if isinstance(arg, TaskRef) else arg for arg in task.args))
    if _is_block_key(task):
        return ChunkView(task)
    if isinstance(task, tuple) and len(task) == 3 and task[0] in (getitem, operator.getitem):
        _, key, index = task
        plain = isinstance(index, tuple) and all(isinstance(part, slice) for part in index)
        if plain and _is_block_key(key):
            return ChunkView(key, (index,))
    return None


def _is_block_key(value: object) -> TypeGuard[BlockKey]:
    return isinstance(value, tuple) and len(value) > 1 and isinstance(value[0], str)
