"""`optimize`: fewer tasks, and borders first, for graphs built with Dask's own overlap.

Dask gives each block a task per neighbour, which slices it, and one that joins the slices. Here
the joining task takes the slices itself, and only those for another worker are cut out beforehand.
The slices and the join are Dask's own, so every function sees the block that it saw before.
"""

from __future__ import annotations

import operator
import sys
import uuid
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import dask
from dask.array.optimization import optimize as optimize_arrays
from dask.core import flatten, reverse_dict
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.layers import ArrayOverlapLayer
from dask.task_spec import Task, TaskRef
from dask.tokenize import tokenize
from dask.typing import Key

from hpcarrays.errors import BadTypeError
from hpcarrays.grid.partition import Index, Partition
from hpcarrays.lazy.arrays import require_graphs
from hpcarrays.lazy.dask_overlap import Join, View, read_joins
from hpcarrays.lazy.homes import choose_homes
from hpcarrays.lazy.tasks import Call, address_of, call_in
from hpcarrays.workers import Workers


def optimize(collection: Any, keys: Any = None, **options: Any) -> Any:
    """The same values from fewer tasks, with the blocks that other workers wait for first.

    It rewrites what `dask.array.map_overlap` and `dask.array.overlap.overlap` built, and leaves
    the rest as it is.

    Parameters
    ----------
    collection
        A Dask array, or any other Dask collection, such as a Dataset.
    keys, **options
        Given by Dask, with a graph as `collection`, under
        ``dask.config.set(array_optimize=hpcarrays.optimize)``.
    """
    require_graphs()
    if keys is not None and not dask.is_dask_collection(collection):
        rewritten = _rewrite(collection, keys, _workers_in_hook())
        optimized = optimize_arrays(rewritten, keys, **options)
        return optimized if rewritten is collection else _fuse_chains(optimized, keys)
    if keys is not None or options:
        raise BadTypeError("optimize takes one collection. Call it once for each.")
    if not dask.is_dask_collection(collection):
        raise BadTypeError(f"optimize takes a lazy array, not {type(collection).__name__}.")
    graph, keys = collection.__dask_graph__(), collection.__dask_keys__()
    rewritten = _rewrite(graph, keys, Workers.current())
    if rewritten is graph:
        return collection
    rebuild, args = collection.__dask_postpersist__()
    if isinstance(collection, dask.array.Array) and not _annotated(rewritten):
        rewritten = _fuse_chains(optimize_arrays(rewritten, keys), keys)
        if isinstance(rewritten, dict):
            suffix = uuid.uuid4().hex
            rename = {collection.name: f"{collection.name}-{suffix}"}
            return rebuild(_renamed(rewritten, keys, suffix), *args, rename=rename)
    return rebuild(rewritten, *args)


def _workers_in_hook() -> Workers:
    """With a client, Dask calls its optimisation hook in the scheduler."""
    if "distributed" in sys.modules:
        from hpcarrays.lazy.pinning import running_scheduler, worker_limits

        if scheduler := running_scheduler():
            return Workers.of(scheduler, worker_limits(scheduler))
    return Workers.current()


def _renamed(graph: dict[Any, Any], keys: Any, suffix: str) -> dict[Any, Any]:
    """New keys from the rewritten tasks on. A scheduler may still know the old tasks by theirs."""
    readers = reverse_dict({key: task.dependencies for key, task in graph.items()})
    pending = [*flatten([keys]), *(key for key, task in graph.items() if call_in(task))]
    new: dict[Any, Any] = {}
    while pending:
        if (key := pending.pop()) not in new:
            name, *index = key if isinstance(key, tuple) else (key,)
            new[key] = (f"{name}-{suffix}", *index)
            pending += readers[key]
    result = {key: task for key, task in graph.items() if key not in new}
    for key, renamed in new.items():
        task = graph[key]
        result[renamed] = task.substitute(
            {k: new[k] for k in task.dependencies if k in new}, renamed
        )
    return result


def _fuse_chains(graph: Any, keys: Any) -> Any:
    """Make one task of a join and the function after it.

    Dask's own fusion stops short at a block that several tasks read, and leaves aliases to run.
    """
    if not isinstance(graph, dict):
        return graph  # The user has turned fusion off.
    wanted = set(flatten([keys]))
    readers = reverse_dict({key: task.dependencies for key, task in graph.items()})
    fused = dict(graph)
    for chain in ([task] for task in graph.values() if call_in(task)):
        while chain[-1].key not in wanted and len(readers[chain[-1].key]) == 1:
            (reader,) = (graph[key] for key in readers[chain[-1].key])
            if len(reader.dependencies) != 1 or reader.block_fusion or call_in(reader):
                break
            chain.append(reader)
        for task in chain[:-1]:
            del fused[task.key]
        fused[chain[-1].key] = Task.fuse(*chain)
    return fused


def _annotated(graph: HighLevelGraph) -> bool:
    return any(layer.annotations for layer in graph.layers.values())


def _rewrite(graph: Any, keys: Any, workers: Workers) -> Any:
    layers = graph.layers if isinstance(graph, HighLevelGraph) else {}
    overlaps = {n: layer for n, layer in layers.items() if isinstance(layer, ArrayOverlapLayer)}
    if not overlaps:
        return graph
    live = graph.cull(set(flatten([keys]))).get_all_external_keys()
    layers, dependencies = dict(layers), dict(graph.dependencies)
    for name, layer in overlaps.items():
        if joins := read_joins(name, layer, graph, live):
            tasks = _tasks(name, joins, _homes(layer, joins, graph, workers))
            layers[name] = MaterializedLayer(tasks, layer.annotations, layer.collection_annotations)
            sources = {view.key[0] for join in joins.values() for view in join.views}
            dependencies[name] = dependencies[name] | (sources & layers.keys())
    return HighLevelGraph(layers, dependencies)


def _homes(
    layer: ArrayOverlapLayer, joins: Mapping[Index, Join], graph: HighLevelGraph, workers: Workers
) -> dict[Index, Hashable]:
    """Dask pads a boundary with thin blocks. They are not computed, and are left out."""
    used = [sorted(set(positions)) for positions in zip(*joins, strict=True)]
    partition = Partition(
        tuple(tuple(sizes[i] for i in kept) for sizes, kept in zip(layer.chunks, used, strict=True))
    )
    depths = [layer.axes.get(axis, 0) for axis in range(len(used))]
    costs = [sum(depth) if isinstance(depth, tuple) else 2 * depth for depth in depths]
    cells = sum(partition.box(index).size for index in partition)
    # The layer does not know its dtype. This is enough for two arrays of float64.
    chosen = choose_homes(workers, graph, partition, costs, resident=16 * cells)
    places = [{position: i for i, position in enumerate(kept)} for kept in used]
    return {index: chosen[tuple(map(operator.getitem, places, index))] for index in joins}


def _tasks(
    name: str, joins: Mapping[Index, Join], homes: Mapping[Index, Hashable]
) -> dict[Key, Task]:
    owners = {join.centre: homes[index] for index, join in joins.items()}
    # A block that is not among those joined may be anywhere, unless all share one process.
    elsewhere = None if set(homes.values()) == {None} else object()
    parcels: dict[tuple[Key, Hashable], dict[View, int]] = {}
    for index, join in joins.items():
        for view in join.views:
            if view.slices and owners.get(view.key, elsewhere) != homes[index]:
                parcel = parcels.setdefault((view.key, homes[index]), {})
                parcel.setdefault(view, len(parcel))

    tasks: dict[Key, Task] = {}
    cut_name = f"overlap-halos-{tokenize(name, repr(homes), repr(parcels))}"
    cuts = {shipment: (cut_name, number) for number, shipment in enumerate(parcels)}
    for (source, home), parcel in parcels.items():
        call = Call(_cut, list(parcel), worker=address_of(owners.get(source)), urgent=True)
        tasks[cuts[source, home]] = Task(cuts[source, home], call, TaskRef(source))

    awaited = {source for source, _ in parcels}
    for index, join in joins.items():
        home, views = homes[index], []
        for view in join.views:
            place = parcels.get((view.key, home), {}).get(view)
            views.append(view if place is None else View(cuts[view.key, home], (place,)))
        sources = list(dict.fromkeys(view.key for view in views))
        picks = [(sources.index(view.key), view) for view in views]
        call = Call(
            _join,
            join.function,
            join.shape,
            picks,
            worker=address_of(home),
            homed=[join.centre],
            urgent=join.centre in awaited,
        )
        tasks[(name, *index)] = Task((name, *index), call, *map(TaskRef, sources))
    return tasks


def _cut(views: Iterable[View], block: Any) -> list[Any]:
    return [view.of(block).copy() for view in views]


def _join(function: Any, shape: Any, picks: Sequence[tuple[int, View]], *values: Any) -> Any:
    return function([view.of(values[position]) for position, view in picks], shape)
