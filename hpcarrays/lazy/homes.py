"""Choosing the worker that each block of a lazy run is to be on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence

from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import TaskRef

from hpcarrays.grid.partition import Index, Partition
from hpcarrays.grid.placement import place
from hpcarrays.lazy.halos import HaloLayer
from hpcarrays.workers import Workers


def choose_homes(
    workers: Workers,
    graph: HighLevelGraph,
    partition: Partition,
    costs: Sequence[float],
    resident: float,
) -> dict[Index, Hashable]:
    """Where each block is to be, for a run that holds `resident` bytes if nothing streams."""
    if workers.local or len(workers.memory) == 1:
        return dict.fromkeys(partition)
    if resident >= sum(workers.memory.values()) / 2:
        # Dask does not queue pinned tasks: it would read the whole input at once.
        return {index: index for index in partition}
    from hpcarrays.lazy.pinning import install

    assert workers.cluster is not None
    install(workers.cluster)
    even: dict[Index, Hashable] = place(partition, list(workers.memory), costs)
    for homes in _earlier_homes(workers, graph, partition):
        present = homes.keys() == even.keys() and set(homes.values()) <= workers.memory.keys()
        if present and _busiest(homes) <= 1.25 * _busiest(even):
            return homes
    return even


def _earlier_homes(
    workers: Workers, graph: HighLevelGraph, partition: Partition
) -> Iterator[dict[Index, Hashable]]:
    """Where the arrays in `graph` have their blocks."""
    layers = graph.layers.values()
    for layer in layers:
        if isinstance(layer, HaloLayer) and layer.schedule.partition == partition:
            yield layer.schedule.homes
    for layer in layers if hasattr(workers.cluster, "who_has") else ():
        fits = isinstance(layer, MaterializedLayer) and len(layer) == len(partition)
        if fits and all(isinstance(future, TaskRef) for future in layer.values()):
            held = workers.client.who_has(list(layer.values()))
            yield {key[1:]: min(addresses) for key, addresses in held.items() if addresses}


def _busiest(homes: Mapping[Index, Hashable]) -> int:
    """The most blocks that share one home."""
    return max(Counter(homes.values()).values())
