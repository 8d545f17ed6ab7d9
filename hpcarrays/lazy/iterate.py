"""`iterate`: many steps of a stencil, as a lazy array."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np

from hpcarrays.backends.choice import check_backend, is_on_device, make_kernel, rough_seconds
from hpcarrays.backends.kernel import Kernel, Problem
from hpcarrays.backends.pieces import Piece
from hpcarrays.frontend.arguments import Arguments, parse_arguments
from hpcarrays.frontend.stencil import Stencil
from hpcarrays.frontend.stencil import stencil as as_stencil
from hpcarrays.grid.axes import whole_number
from hpcarrays.grid.box import Box
from hpcarrays.grid.partition import Partition
from hpcarrays.io.labels import relabelled
from hpcarrays.lazy.arrays import broadcast, chunked, parse_chunks, require_graphs
from hpcarrays.lazy.memory import check_memory
from hpcarrays.lazy.rounds import Costs, choose_rounds
from hpcarrays.lazy.run import run_lazily, uncopied
from hpcarrays.tracing.recording import Label
from hpcarrays.workers import Workers, thread_count


def iterate(
    stencil: Stencil | Callable[..., Any],
    /,
    *args: Any,
    steps: int = 1,
    boundary: Any = "fixed",
    dims: Any = None,
    chunks: Any = None,
    backend: str = "auto",
    **kwargs: Any,
) -> Any:
    """Apply a stencil `steps` times, lazily.

    Parameters
    ----------
    *args, **kwargs
        The stencil's arguments. Fields are NumPy, CuPy or Dask arrays or DataArrays. Those that
        are only read broadcast, and may be numbers. A `Field` gives one of them its own
        boundary. The result is of the values at this call. An array of more than 32 MiB is not
        copied, so to change it before the result is computed is an error.
    boundary
        A rule; or a dict from an axis or a dimension's name to a rule or a (before, after) pair;
        or a list of these, one per updated field. A rule is "fixed", `Fixed(width)`, "periodic",
        "nearest", "reflect", "mirror" or a number. Axes left out are "fixed".
    dims
        The axes or dimensions that the stencil's indices stand for; by default the last ones.
        The others are a batch.
    chunks
        In any of Dask's forms. By default a Dask array keeps its chunks, and other input is
        split into a block per worker.
    backend
        "cpu", "cuda", "opencl", "opencl:" and a device's index or name, or the slow "numpy".
        "auto" is "cuda" for CuPy data or on dask-cuda's workers, and otherwise "cpu".

    Returns
    -------
    dask.array.Array or xarray.DataArray
        It is lazy. If the stencil updates several fields, a tuple of them.

    Examples
    --------
    >>> iterate(lambda u: u[-1] + u[1], np.array([0, 0, 1, 0, 0]), steps=2, boundary=0).compute()
    array([1, 0, 2, 0, 1])
    """
    require_graphs()
    steps = whole_number(steps, "steps")
    given = parse_arguments(as_stencil(stencil), args, kwargs, boundary, dims)
    formula = given.problem.update.formula
    updated = len(formula.outputs)
    workers = Workers.current()
    metas = [getattr(array, "_meta", array) for array in given.arrays]
    backend = check_backend(backend, metas, workers.have_gpus)
    partition = _choose_partition(given, chunks, workers)
    if steps and given.problem.domain.box.size:
        arrays = _advance(given, partition, steps, backend, workers)
    else:
        # With no step, a result's chunks could be those of the caller's array.
        arrays = [a.map_blocks(copy.copy, meta=a._meta) for a in _as_fields(given, partition)]
    results = []
    for array, before, like in zip(arrays, given.arrays, given.given, strict=False):
        if chunks is None and isinstance(before, da.Array):
            array = chunked(array, Partition(before.chunks))
        results.append(relabelled(array, like, given.given[0]))
    return results[0] if updated == 1 else tuple(results)


def _advance(
    given: Arguments, partition: Partition, steps: int, backend: str, workers: Workers
) -> list[da.Array]:
    problem = given.problem
    domain, formula = problem.domain, problem.update.formula
    updated, on_device = len(formula.outputs), is_on_device(backend)
    if workers.local:
        backend = make_kernel(problem, backend).name
    sizes = [np.dtype(dtype).itemsize for dtype in formula.dtypes]
    step, new_byte = rough_seconds(formula, backend)
    costs = Costs(step, new_byte * sum(sizes[:updated]))
    rounds = choose_rounds(domain, partition, steps, costs, not workers.local)
    run = functools.partial(
        run_lazily,
        formula.name,
        _Steps(problem, backend),
        domain=domain,
        rounds=rounds,
        workers=workers,
        updated=updated,
        border_first=None,
        note=f" ({backend} back end)",
    )
    if not on_device:
        check_memory(domain, partition, len(rounds), 2 * sum(sizes[:updated]), workers)
        arrays = run(_as_fields(given, partition))
        return list(map(uncopied, arrays)) if backend == "cpu" and workers.local else arrays

    from hpcarrays.lazy import devices

    if workers.local:
        # Beside each chunk there is a buffer, or two if it is updated.
        held = 2 * sum(sizes[:updated]) + sum(sizes)
        check_memory(domain, partition, len(rounds), held, workers, devices.device_memory(backend))
    arrays = devices.uploaded(_as_fields(given, partition), backend)
    return devices.downloaded(run(arrays, lane=devices.lane_of(backend)), backend)


def _as_fields(given: Arguments, partition: Partition) -> list[da.Array]:
    dtypes = given.problem.update.formula.dtypes
    return [broadcast(a, partition, dtype) for a, dtype in zip(given.arrays, dtypes, strict=True)]


@dataclass(frozen=True)
class _Steps:
    """A problem, made into a kernel by the process that runs it."""

    problem: Problem
    backend: str

    def __call__(
        self, fields: Sequence[Sequence[Piece]], box: Box, steps: int, room: Box
    ) -> list[Any]:
        if not box.size:
            return [own.data for own, *_ in fields[: len(self.problem.update.formula.outputs)]]
        return self._kernel.advance(fields, box, steps, room, thread_count())

    @functools.cached_property
    def label(self) -> Label:
        return self.problem.label(self._kernel.name)

    @functools.cached_property
    def _kernel(self) -> Kernel:
        return make_kernel(self.problem, self.backend)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.problem, self.backend)

    def __dask_tokenize__(self) -> str:
        return repr((self.problem.update, self.problem.axes, self.backend))


def _choose_partition(given: Arguments, chunks: Any, workers: Workers) -> Partition:
    domain = given.problem.domain
    lazy = [a for a in given.arrays if isinstance(a, da.Array) and a.shape == domain.shape]
    if chunks is not None:
        return parse_chunks(chunks, (lazy or given.arrays)[0], given.names)
    if lazy:
        return Partition(lazy[0].chunks)
    return workers.split(domain)
