"""Who will run a graph, as far as that is known while it is built."""

from __future__ import annotations

import sys
import weakref
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
from dask.base import get_scheduler
from dask.highlevelgraph import MaterializedLayer
from dask.system import CPU_COUNT
from dask.task_spec import TaskRef

from hpcarrays.graph.halos import HaloLayer
from hpcarrays.layout.domain import Domain
from hpcarrays.layout.partition import Index, Partition
from hpcarrays.layout.placement import place

_with_plugin: weakref.WeakSet[Any] = weakref.WeakSet()


@dataclass(frozen=True)
class Workers:
    """This process's threads, or the default client's workers.

    Attributes
    ----------
    memory
        Each worker's limit in bytes, by address. It is empty if they have yet to arrive.
    """

    client: Any
    memory: dict[str, float]

    @classmethod
    def current(cls) -> Workers:
        client = getattr(get_scheduler(), "__self__", None)
        if not hasattr(client, "scheduler_info"):
            return cls(None, {})
        assert client is not None
        found = {} if client.asynchronous else client.scheduler_info(n_workers=-1)["workers"]
        return cls(client, {a: found[a]["memory_limit"] or float("inf") for a in sorted(found)})

    def split(self, domain: Domain) -> Partition:
        """A block per worker, for an array in memory. A kernel uses all cores on one block."""
        return Partition.compact(domain.shape, max(len(self.memory), 1), domain.cut_costs)

    def homes(
        self, array: da.Array, partition: Partition, costs: Sequence[float], resident: int
    ) -> dict[Index, Hashable]:
        """Where each block is to be, for a run that holds `resident` bytes if nothing streams."""
        if self.client is None or len(self.memory) == 1:
            return dict.fromkeys(partition)
        if resident >= sum(self.memory.values()) / 2:
            # Dask does not queue pinned tasks: it would read the whole input at once.
            return {index: index for index in partition}
        if self.client not in _with_plugin:
            from hpcarrays.graph.pinning import Pinning

            self.client.register_plugin(Pinning())
            _with_plugin.add(self.client)
        even: dict[Index, Hashable] = place(partition, list(self.memory), costs)
        for homes in self._earlier_homes(array, partition):
            present = homes.keys() == even.keys() and set(homes.values()) <= self.memory.keys()
            if present and _busiest(homes) <= 1.25 * _busiest(even):
                return homes
        return even

    def _earlier_homes(self, array: da.Array, partition: Partition) -> Iterator[dict[Index, Any]]:
        """Where the arrays that `array` is made from have their blocks."""
        layers = array.dask.layers.values()
        for layer in layers:
            if isinstance(layer, HaloLayer) and layer.schedule.partition == partition:
                yield layer.schedule.homes
        for layer in layers:
            if isinstance(layer, MaterializedLayer) and len(layer) == len(partition):
                futures = list(layer.values())
                if all(isinstance(future, TaskRef) for future in futures):
                    held = self.client.who_has(futures)
                    yield {key[1:]: min(addresses) for key, addresses in held.items() if addresses}


def thread_count() -> int:
    """How many cores the process that runs this task may keep busy."""
    if "distributed" in sys.modules:
        from distributed import get_worker

        try:
            return int(get_worker().state.nthreads)
        except ValueError:
            pass
    return int(dask.config.get("num_workers", None) or CPU_COUNT)


def _busiest(homes: dict[Index, Any]) -> int:
    return max(Counter(homes.values()).values())
