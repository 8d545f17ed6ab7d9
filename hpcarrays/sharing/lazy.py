"""`parallel_for` as a Dask graph. Chunks are cut where they are, so only what is read moves."""

from __future__ import annotations

import functools
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array
from dask.task_spec import DataNode, Task, TaskRef
from dask.typing import Key

from hpcarrays.errors import BadValueError
from hpcarrays.graph.arrays import from_layer
from hpcarrays.graph.rounds import MAX_TASKS
from hpcarrays.layout.box import Box
from hpcarrays.layout.partition import Index, Partition
from hpcarrays.sharing.kernels import Kernel
from hpcarrays.sharing.reading import Input, Part, cut, join, slices_of


def lazily(kernel: Kernel, inputs: Sequence[Input], partition: Partition) -> da.Array:
    metas = [meta_from_array(each.array) for each in inputs]
    on_gpu = [meta for meta in metas if not isinstance(meta, np.ndarray)]
    kind, meta = ("cuda", on_gpu[0]) if on_gpu else ("cpu", np.empty(0))
    run = functools.partial(kernel, kind)
    if kind not in kernel.versions:
        run, meta = functools.partial(kernel.through, next(iter(kernel.versions))), np.empty(0)
    token, layer = uuid.uuid4().hex, dict[Key, Any]()
    name = f"{kernel.name}-{token}"
    readers = [_Reader(each.array, f"{token}-{n}", layer) for n, each in enumerate(inputs)]
    for index in partition:
        box = partition.box(index)
        parts = (reader.key(each.part(box)) for reader, each in zip(readers, inputs, strict=True))
        layer[name, *index] = Task(
            (name, *index), functools.partial(run, box), *map(TaskRef, parts)
        )
        if len(layer) > MAX_TASKS:
            raise BadValueError(
                f"These chunks and patterns are past the limit of {MAX_TASKS:,} tasks in one "
                "graph. Use larger chunks."
            )
    arrays = [each.array for each in inputs if isinstance(each.array, da.Array)]
    meta = meta_from_array(meta, len(partition.chunks), kernel.dtype)
    return from_layer(layer, name, arrays, partition.chunks, meta)


def part_from_memory(array: Any, part: Part) -> Any:
    boxes = [box for _, box in part.sources(Partition.whole(array.shape))]
    return join(part, boxes, *(array[slices_of(box)] for box in boxes))


def part_from_chunks(
    part: Part,
    partition: Partition,
    chunk: Callable[[Index], TaskRef],
    name: str,
    layer: dict[Key, Any],
) -> tuple[Any, ...]:
    """A function that gives the part, and its arguments. Tasks that cut chunks join `layer`."""
    boxes, sources = [], []
    for index, box in part.sources(partition):
        source, whole = chunk(index), partition.box(index)
        if box != whole:
            key: Any = (f"cut-{name}", *box.start, *box.stop)
            layer[key] = Task(key, functools.partial(cut, whole=whole, box=box), source)
            source = TaskRef(key)
        boxes.append(box)
        sources.append(source)
    return functools.partial(join, part, boxes), *sources


class _Reader:
    """A part that several chunks read is put together once."""

    def __init__(self, array: Any, name: str, layer: dict[Key, Any]) -> None:
        self._array, self._name, self._layer = array, name, layer
        self._partition = Partition(array.chunks) if isinstance(array, da.Array) else None

    def key(self, part: Part) -> Key:
        array = self._array
        key: Key = (f"part-{self._name}", *part.box.start, *part.box.stop)
        if key in self._layer:
            return key
        if self._partition:
            call = part_from_chunks(
                part, self._partition, lambda i: TaskRef((array.name, *i)), self._name, self._layer
            )
        else:
            boxes: list[Box] = [box for _, box in part.sources(Partition.whole(array.shape))]
            views = (DataNode(None, array[slices_of(box)]) for box in boxes)
            call = functools.partial(join, part, boxes), *views
        self._layer[key] = Task(key, *call)
        return key
