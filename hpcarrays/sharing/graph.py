"""`parallel_for` as a Dask graph. Chunks are cut where they are, so only what is read moves.

Left alone, Dask would steal a task that cuts a chunk, and move all of the chunk. So tasks are
pinned, as the halo layer's are.
"""

from __future__ import annotations

import functools
import uuid
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array
from dask.task_spec import GraphNode, Task, TaskRef
from dask.typing import Key

from hpcarrays.arrays import Array, Shaped
from hpcarrays.errors import BadValueError
from hpcarrays.frontend.arrays import MAX_TASKS
from hpcarrays.grid.box import Box
from hpcarrays.grid.partition import Index, Partition
from hpcarrays.lazy.arrays import from_layer
from hpcarrays.lazy.held_inputs import HeldInput
from hpcarrays.lazy.homes import choose_homes
from hpcarrays.lazy.tasks import PinnedCall, address_of
from hpcarrays.sharing.inputs import InputPart, KernelInput, cut, join, slices_of
from hpcarrays.sharing.kernels import Kernel, KernelArray
from hpcarrays.workers import Workers

Layer = dict[Key, Task]
_HomesOf = Callable[[da.Array, Partition], Mapping[Index, Hashable]]


class InputChunks(NamedTuple):
    """The chunks of a Dask input: what stands for each in a task, and which worker has it."""

    partition: Partition
    source: Callable[[Index], TaskRef]
    homes: Mapping[Index, Hashable]

    def pieces(self, part: InputPart, name: str, layer: Layer) -> tuple[list[Box], list[TaskRef]]:
        """What `join` needs for the part. The tasks that cut chunks are added to `layer`."""
        boxes, sources = [], []
        for index, box in part.sources(self.partition):
            source, whole = self.source(index), self.partition.box(index)
            if box != whole:
                key: Key = (f"cut-{name}", *box.start, *box.stop)
                home = address_of(self.homes[index])
                call = PinnedCall(cut, whole, box, worker=home, homed=[source.key], urgent=True)
                layer[key], source = Task(key, call, source), TaskRef(key)
            boxes.append(box)
            sources.append(source)
        return boxes, sources


def build_graph(kernel: Kernel, inputs: Sequence[KernelInput], partition: Partition) -> da.Array:
    """The lazy result: a task for each chunk of the output, and tasks that gather its parts."""
    metas = [meta_from_array(each.array) for each in inputs]
    on_gpu = [meta for meta in metas if not isinstance(meta, np.ndarray)]
    kind, meta = ("cuda", on_gpu[0]) if on_gpu else ("cpu", np.empty(0))
    run: Callable[..., KernelArray] = functools.partial(kernel, kind)
    if kind not in kernel.versions:
        run, meta = functools.partial(kernel.via_device, next(iter(kernel.versions))), np.empty(0)
    arrays = [each.array for each in inputs if isinstance(each.array, da.Array)]
    workers, size = Workers.current(), 2 * sum(array.nbytes for array in arrays)

    def homes_of(array: da.Array, blocks: Partition) -> Mapping[Index, Hashable]:
        return choose_homes(workers, array.dask, blocks, [1] * len(blocks.chunks), size)

    homes = homes_of(arrays[0], partition) if arrays else dict.fromkeys(partition)
    token, layer = uuid.uuid4().hex, Layer()
    name = f"{kernel.name}-{token}"
    gatherers = [_PartTasks(each, f"{token}-{n}", layer, homes_of) for n, each in enumerate(inputs)]
    for index in partition:
        box, home = partition.box(index), address_of(homes[index])
        parts = (TaskRef(each.key(box, home)) for each in gatherers)
        layer[name, *index] = Task((name, *index), PinnedCall(_run, run, box, worker=home), *parts)
        if len(layer) > MAX_TASKS:
            raise BadValueError(
                f"These chunks and patterns are past the limit of {MAX_TASKS:,} tasks in one "
                "graph. Use larger chunks."
            )
    meta = meta_from_array(meta, len(partition.chunks), kernel.dtype)
    return from_layer(layer, name, arrays, partition.chunks, meta)


def views_for(array: Array, part: InputPart) -> tuple[list[Box], list[Array]]:
    """What `join` needs for a part of an array in memory."""
    boxes = _boxes_of(array, part)
    return boxes, [array[slices_of(box)] for box in boxes]


def _boxes_of(array: Shaped, part: InputPart) -> list[Box]:
    return [box for _, box in part.sources(Partition.whole(array.shape))]


def _run(run: Callable[..., KernelArray], box: Box, *parts: KernelArray) -> KernelArray:
    return run(box, *parts)


class _PartTasks:
    """Adds to the graph the tasks that gather the parts of one input.

    A part that several chunks read is put together once on each worker.
    """

    def __init__(self, given: KernelInput, name: str, layer: Layer, homes_of: _HomesOf) -> None:
        self._input, self._name, self._layer, array = given, name, layer, given.array
        self._keys: dict[tuple[Box, str | None], Key] = {}
        self._source: InputChunks | HeldInput
        if isinstance(array, da.Array):
            blocks = Partition(array.chunks)
            self._source = InputChunks(
                blocks, lambda i: TaskRef((array.name, *i)), homes_of(array, blocks)
            )
        else:
            self._source = HeldInput(array)

    def key(self, box: Box, home: str | None) -> Key:
        part, chunks, array = self._input.part(box), self._source, self._input.array
        if (part.box, home) in self._keys:
            return self._keys[part.box, home]
        key = self._keys[part.box, home] = f"part-{self._name}", len(self._keys)
        homed: list[Key] = []
        sources: Sequence[TaskRef | GraphNode]
        if isinstance(chunks, InputChunks):
            boxes, sources = chunks.pieces(part, self._name, self._layer)
            read = (index for index, _ in part.sources(chunks.partition))
            homed = [chunks.source(index).key for index in read if chunks.homes[index] == home]
        else:
            boxes = _boxes_of(array, part)
            sources = [chunks.node(None, slices_of(each)) for each in boxes]
        self._layer[key] = Task(
            key, PinnedCall(join, part, boxes, worker=home, homed=homed), *sources
        )
        return key
