"""Doing what `hpcarrays stencil` was asked to: the run, its speed, and its files."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import xarray as xr
from dask.base import compute

from hpcarrays.cli.meter import Meter
from hpcarrays.cli.options import parse_assignment, parse_boundaries
from hpcarrays.cli.outputs import check_outputs, print_written
from hpcarrays.cli.plots import draw_panels, preview
from hpcarrays.cli.stores import parse_stores
from hpcarrays.errors import BadTypeError, BadValueError, HpcArraysError, StorageError
from hpcarrays.graph.iterate import iterate
from hpcarrays.io.labels import as_dataset
from hpcarrays.io.reading import open_grid
from hpcarrays.io.writing import write_dataset
from hpcarrays.progress import Report
from hpcarrays.resident.simulation import Simulation, last_ending
from hpcarrays.stencils.stencil import Stencil

from . import inputs, starts
from .loading import load_stencil


def run_job(flags: Mapping[str, Any]) -> None:
    output, plot, overwrite = check_outputs(flags)
    source, steps, tol = flags["source"], flags["steps"], flags["tol"]
    if (source and flags["shape"]) or (flags["variable"] and not source):
        raise BadValueError("--shape is for a generated grid, and --variable is for an --input.")
    if flags["check_every"] is not None and tol is None:
        raise BadValueError("--check-every goes with --tol.")
    checkpoint, snapshots = flags["checkpoint"], flags["snapshots"]
    kept = (checkpoint, flags["checkpoint_every"]), (snapshots, flags["snapshot_every"])
    stores = parse_stores(*kept, steps, [source, output, plot])
    chosen = load_stencil(flags["name"])
    grid, values, rules = _problem(chosen, flags)

    call = chosen.__signature__.bind_partial()
    call.arguments.update(zip(chosen.__signature__.parameters, values, strict=True))
    options = {"boundary": rules, "dims": grid.dims, "backend": flags["backend"], **call.kwargs}
    resident, meter, began = bool(stores) or tol is not None, Meter(), time.perf_counter()
    try:
        lazy = 0 if resident else steps
        results = iterate(chosen, *call.args, steps=lazy, chunks=grid.chunks, **options)
    except BadTypeError as error:
        raise BadTypeError(f"{error}{' --dtype converts it.' * ('astype' in str(error))}") from None
    results = results if isinstance(results, tuple) else (results,)
    if source and output:
        inputs.check_nothing_lost(source, output, inputs.labelled_like(grid, results))

    if resident:
        with _reading(source):
            simulation = _NamedSimulation(chosen, *call.args, **options, **stores)
            if first := simulation.step:
                print(f"Going on from step {first:,} of {checkpoint}", flush=True)
            every = 100 if flags["check_every"] is None else flags["check_every"]
            ended = simulation.run_to(steps, tol, check_every=every, progress=True)
        results, steps = tuple(ended.chunk(grid.chunks).values()), simulation.step
        ending = last_ending(simulation)
        meter.add(Report(ending.backend, grid.field.size * (steps - first), 0, ending.seconds))
        if tol is not None:
            state = "Converged" if ended.attrs["converged"] else "Not converged"
            print(f"{state} to {tol:g} at step {steps:,}")
    dataset = inputs.labelled_like(grid, results)

    with _reading(source), meter.watching(chosen.__name__, max(grid.field.size * lazy, 1)):
        before = preview(values[0], grid.dims).compute() if plot else None
        if output:
            write_dataset(dataset, output, overwrite)
            after = preview(open_grid(output, "")[results[0].name].chunk("auto"), grid.dims)
        else:
            # The sum is there so that every chunk is computed, and none is kept.
            after, _ = compute(preview(results[0], grid.dims), results[0].data.sum())
    size = "×".join(map(str, grid.field.shape))
    rate = meter.cell_steps / max(meter.seconds, 1e-9) / 1e9
    print(
        f"{flags['name']}: {steps:,} steps on {size} {results[0].dtype}, {meter.backend} back end"
    )
    print(
        f"{rate:.3g} GCell/s over {meter.seconds:.3g} s of computing; "
        f"{time.perf_counter() - began:.3g} s with reading and writing"
    )
    if plot and before is not None:
        draw_panels({"start": before, f"after {steps:,} steps": after.compute()}, plot, overwrite)
    print_written(output, plot, snapshots, checkpoint)


def _problem(stencil: Stencil, flags: Mapping[str, Any]) -> tuple[inputs.Grid, list[Any], Any]:
    """The grid, the stencil's arguments, and the boundaries."""
    source, dims, chunks, dtype = (flags[key] for key in ("source", "dims", "chunks", "dtype"))
    if source:
        grid = inputs.read_grid(stencil, source, flags["variable"], dims, chunks)
    else:
        grid = inputs.generate_grid(stencil, flags["shape"], dims, chunks, dtype)
    if not grid.field.size:
        raise BadValueError(f"{grid.field.name} has shape {grid.field.shape}, and so no cells.")
    named = dict(parse_assignment(text, "--set") for text in flags["settings"] or ())
    values = inputs.gather_arguments(stencil, grid, named, dtype)
    default = "fixed" if source else starts.default_boundary(stencil)
    rules = parse_boundaries(flags["boundary"] or (), grid.field.dims, grid.dims, default)
    return grid, values, rules


class _NamedSimulation(Simulation):
    """Its results and snapshots keep the names of the input's variables."""

    def _labelled(self, arrays: Sequence[Any]) -> xr.Dataset:
        given = self._given.given
        return as_dataset({g.name: a for g, a in zip(given, arrays, strict=True)}, given)


@contextlib.contextmanager
def _reading(source: Path | None) -> Iterator[None]:
    """A damaged chunk shows only when it is read, as whatever its library raises."""
    try:
        yield
    except (OSError, RuntimeError, ValueError) as error:
        if isinstance(error, HpcArraysError) or not source:
            raise
        raise StorageError(f"The run on {source} failed. Is the file damaged? {error}") from error
