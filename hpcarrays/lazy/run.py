"""Building the lazy results of a halo layer, for both `iterate` and `map_overlap`."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import nullcontext

import dask.array as da
import numpy as np
from dask.array.core import finalize
from dask.core import flatten
from dask.local import get_sync
from dask.tokenize import tokenize
from dask.typing import Graph, Key

from hpcarrays.arrays import HostArray
from hpcarrays.backends.pieces import copy_on_threads
from hpcarrays.grid.partition import Chunks, Partition
from hpcarrays.lazy.arrays import from_layer
from hpcarrays.lazy.halos import HaloLayer, Input, LayerSchedule, build_layer, pick_layer
from hpcarrays.lazy.held_inputs import LARGEST_COPY
from hpcarrays.lazy.homes import choose_homes
from hpcarrays.lazy.tasks import BlockWork, Stream
from hpcarrays.plan.domain import Domain
from hpcarrays.workers import Workers, current_worker, thread_count


def run_lazily(
    label: str,
    work: BlockWork,
    arrays: Sequence[da.Array],
    domain: Domain,
    rounds: tuple[int, ...],
    workers: Workers,
    *,
    updated: int = 1,
    border_first: bool | None = False,
    chunks: Chunks | None = None,
    note: str = "",
    stream: Stream = nullcontext,
) -> list[da.Array]:
    """The first `updated` arrays after `rounds`. All have one shape and the same chunks."""
    partition = Partition(arrays[0].chunks)
    resident = 2 * sum(array.nbytes for array in arrays[:updated])
    homes = choose_homes(workers, arrays[0].dask, partition, domain.cut_costs, resident)
    schedule = LayerSchedule(domain, partition, updated, rounds, homes, border_first, stream)
    names = [array.name for array in arrays]
    token = tokenize(
        work, label, names, repr((domain.edges, domain.reach, rounds, homes, border_first))
    )

    before = arrays[0].dask.layers.get(names[0])
    follows = isinstance(before, HaloLayer) and updated == 1
    title, label = label + note, "_".join(re.findall(r"[^\W_]+", label)) or "stencil"
    inputs = [Input(array.name, array.dtype.itemsize) for array in arrays]
    layer = build_layer(label, token, schedule, work, inputs, before.underway if follows else {})
    layer.title = title

    chunks = chunks or partition.chunks
    together = from_layer(layer, layer.name, arrays, chunks, arrays[0]._meta)
    if updated == 1:
        return [together]
    # Each block of `together` is then a tuple.
    results = []
    for field, array in enumerate(arrays[:updated]):
        name = f"{label}-field-{tokenize(token, field)}"
        picks = pick_layer(layer, name, field)
        results.append(from_layer(picks, name, [together], chunks, array._meta))
    return results


def uncopied(array: da.Array) -> da.Array:
    """`array`, whose tasks make new chunks. If there is just one, `compute` won't copy it again."""
    vars(array)["__dask_postcompute__"] = lambda: (_finalize_new, ())
    return array


def copied_on_threads(array: da.Array) -> da.Array:
    """`array`, whose one large chunk `compute` will copy on all cores."""
    if array.npartitions == 1 and array.nbytes > LARGEST_COPY:
        vars(array)["__dask_postcompute__"] = lambda: (_finalize_kept, ())
    return array


def unthreaded(array: da.Array) -> da.Array:
    """`array`, which takes less time to compute than a thread of Dask's pool may take to wake."""
    vars(array)["__dask_scheduler__"] = _OnThisThread()
    return array


class _OnThisThread:
    """Dask's default scheduler for arrays, except that a lone result stays on the caller's thread.

    Dask refuses to compute collections together unless their defaults are equal.
    """

    def __call__(self, graph: Graph, keys: list[Key], **options: object) -> object:
        is_alone = len(list(flatten(keys))) == 1
        get: Callable[..., object] = get_sync if is_alone else da.Array.__dask_scheduler__
        return get(graph, keys, **options)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _OnThisThread) or other is da.Array.__dask_scheduler__

    def __hash__(self) -> int:
        return hash(da.Array.__dask_scheduler__)


def _finalize_new(chunks: Sequence[object]) -> HostArray:
    """Join the computed chunks, which come in nested lists, or hand over the only one.

    A worker may keep the chunk for another result, so there it is copied as ever.
    """
    only, *others = flatten(chunks)
    must_copy = others or current_worker() or not only.flags.c_contiguous
    whole: HostArray = finalize(chunks) if must_copy else only
    return whole


def _finalize_kept(chunks: Sequence[object]) -> HostArray:
    (only,) = flatten(chunks)
    whole: HostArray = (
        copy_on_threads(only, thread_count()) if type(only) is np.ndarray else finalize(chunks)
    )
    return whole
