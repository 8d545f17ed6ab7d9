"""`iterate`: many steps of a stencil, as a lazy array."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np

from hpcarrays.backends.choice import check_backend, make_kernel, seconds_per_cell
from hpcarrays.backends.kernel import Kernel, Problem
from hpcarrays.backends.pieces import Piece
from hpcarrays.graph.arguments import Arguments, parse_arguments
from hpcarrays.graph.arrays import broadcast, chunked, parse_chunks, require_graphs
from hpcarrays.graph.memory import check_memory
from hpcarrays.graph.rounds import Costs, choose_rounds
from hpcarrays.graph.run import run_lazily
from hpcarrays.graph.workers import Workers, thread_count
from hpcarrays.io.labels import relabelled
from hpcarrays.layout.axes import whole_number
from hpcarrays.layout.box import Box
from hpcarrays.layout.partition import Partition
from hpcarrays.stencils.stencil import Stencil
from hpcarrays.stencils.stencil import stencil as as_stencil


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
        The stencil's arguments. Fields are NumPy or Dask arrays or DataArrays. Those that are only
        read broadcast, and may be numbers. An array in memory is not copied: it is read when the
        result is computed, and never changed.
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
        "cpu" compiles the stencil, and "auto" does if it can. "numpy" is slow.

    Returns
    -------
    A lazy Dask array or DataArray, or a tuple of them if the stencil updates several fields.

    Examples
    --------
    >>> iterate(lambda u: u[-1] + u[1], np.array([0, 0, 1, 0, 0]), steps=2, boundary=0).compute()
    array([1, 0, 2, 0, 1])
    """
    require_graphs()
    steps = whole_number(steps, "steps")
    given = parse_arguments(as_stencil(stencil), args, kwargs, boundary, dims)
    problem = given.problem
    domain, program = problem.domain, problem.update.program
    updated = len(program.outputs)
    workers = Workers.current()
    backend = check_backend(backend, [getattr(array, "_meta", array) for array in given.arrays])
    partition = _choose_partition(given, chunks, workers)

    rounds: tuple[int, ...] = ()
    if steps and domain.box.size:
        if workers.local:
            backend = make_kernel(problem, backend).name
        sizes = [np.dtype(dtype).itemsize for dtype in program.dtypes]
        costs = Costs(seconds_per_cell(program, backend), sum(sizes[:updated]))
        rounds = choose_rounds(domain, partition, steps, costs, not workers.local)
        check_memory(domain, partition, len(rounds), 2 * costs.cell_bytes, workers)

    arrays = [broadcast(a, partition, t) for a, t in zip(given.arrays, program.dtypes, strict=True)]
    if rounds:
        work = _Steps(problem, backend)
        arrays = run_lazily(
            program.name,
            work,
            arrays,
            domain,
            rounds,
            workers,
            updated=updated,
            border_first=None,
            note=f" ({backend} back end)",
        )
    results = []
    for array, before, like in zip(arrays, given.arrays, given.given, strict=False):
        if chunks is None and isinstance(before, da.Array):
            array = chunked(array, Partition(before.chunks))
        results.append(relabelled(array, like, given.given[0]))
    return results[0] if updated == 1 else tuple(results)


@dataclass(frozen=True)
class _Steps:
    """A problem, made into a kernel by the process that runs it."""

    problem: Problem
    backend: str

    def __call__(
        self, fields: Sequence[Sequence[Piece]], box: Box, steps: int, room: Box
    ) -> list[Any]:
        if not box.size:
            program = self.problem.update.program
            return [np.empty(room.shape, dtype) for dtype in program.dtypes[: len(program.outputs)]]
        return self._kernel.advance(fields, box, steps, room, thread_count())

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
