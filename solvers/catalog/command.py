"""`hpcarrays stencil`: run a stencil on a file or a generated grid."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer
from dask.base import compute

from hpcarrays.cli.groups import on_cluster
from hpcarrays.cli.options import parse_assignment, parse_boundaries
from hpcarrays.cli.plots import draw_panels, preview
from hpcarrays.cli.stores import parse_stores
from hpcarrays.errors import BadTypeError, BadValueError, HpcArraysError, StorageError
from hpcarrays.graph.iterate import iterate
from hpcarrays.io.reading import open_grid
from hpcarrays.io.writing import DATA_SUFFIXES, PICTURE_SUFFIXES, check_target, write_dataset
from hpcarrays.progress import Report
from hpcarrays.resident.simulation import last_ending

from . import starts
from .loading import load_stencil
from .simulating import NamedSimulation
from .stencils import STENCILS

_Text = str | None
_Count = int | None
_EVERY = "Steps between two of them. By default, a tenth of --steps."


@on_cluster
def stencil(
    name: Annotated[
        str, typer.Argument(help=f"One of {', '.join(STENCILS)}; or FILE.py, or FILE.py:FUNCTION.")
    ] = "heat",
    source: Annotated[
        Path | None,
        typer.Option(
            "--input", "-i", help="A NetCDF, Zarr or .npy file. By default, a generated grid."
        ),
    ] = None,
    variable: Annotated[_Text, typer.Option(help="The input's variable to update.")] = None,
    shape: Annotated[_Text, typer.Option(help="Of the generated grid, as in 2048,1024.")] = None,
    steps: Annotated[int, typer.Option("--steps", "-n", help="How many steps to take.")] = 1000,
    boundary: Annotated[
        list[str] | None,
        typer.Option(
            "--boundary",
            "-b",
            help="RULE, DIM=RULE or DIM=BEFORE,AFTER; may be repeated. A rule is fixed, "
            "fixed:WIDTH, periodic, nearest, reflect, mirror or a number.",
        ),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", help="NAME=VALUE: a number or a variable for a stencil's argument."),
    ] = None,
    dims: Annotated[
        _Text, typer.Option(help="The dimensions to run over. By default, the last.")
    ] = None,
    dtype: Annotated[_Text, typer.Option(help="Convert the updated fields to this type.")] = None,
    chunks: Annotated[_Text, typer.Option(help="A chunk's size, or one per dimension.")] = None,
    backend: Annotated[
        str, typer.Option(help="auto, cpu, cuda, opencl[:DEVICE] or numpy.")
    ] = "auto",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the result here: .nc or .zarr.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(help="Draw the start and the result here: .png.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace existing files.")] = False,
    tol: Annotated[
        float | None, typer.Option(help="Stop once a step changes no cell by more than this.")
    ] = None,
    check_every: Annotated[_Count, typer.Option(help="Steps between tests of --tol: 100.")] = None,
    checkpoint: Annotated[
        Path | None, typer.Option(help="Keep the last step here, and go on from it.")
    ] = None,
    checkpoint_every: Annotated[_Count, typer.Option(help=_EVERY)] = None,
    snapshots: Annotated[
        Path | None, typer.Option(help="Add the fields to this Zarr store as the run goes.")
    ] = None,
    snapshot_every: Annotated[_Count, typer.Option(help=_EVERY)] = None,
) -> None:
    """Run a stencil for some steps, on a file or on a generated grid."""
    from hpcarrays.cli.meter import Meter

    from . import inputs

    for path, suffixes in ((output, DATA_SUFFIXES), (plot, PICTURE_SUFFIXES)):
        if path:
            check_target(path, suffixes, overwrite)
    if (source and shape) or (variable and not source):
        raise BadValueError("--shape is for a generated grid, and --variable is for an --input.")
    if check_every is not None and tol is None:
        raise BadValueError("--check-every goes with --tol.")
    kept = (checkpoint, checkpoint_every), (snapshots, snapshot_every)
    stores = parse_stores(*kept, steps, [source, output, plot])
    chosen = load_stencil(name)
    if source:
        grid = inputs.read_grid(chosen, source, variable, dims, chunks)
    else:
        grid = inputs.generate_grid(chosen, shape, dims, chunks, dtype)
    if not grid.field.size:
        raise BadValueError(f"{grid.field.name} has shape {grid.field.shape}, and so no cells.")
    named = dict(parse_assignment(text, "--set") for text in settings or ())
    values = inputs.gather_arguments(chosen, grid, named, dtype)
    default = "fixed" if source else starts.default_boundary(chosen)
    rules = parse_boundaries(boundary or (), grid.field.dims, grid.dims, default)

    call = chosen.__signature__.bind_partial()
    call.arguments.update(zip(chosen.__signature__.parameters, values, strict=True))
    options = {"boundary": rules, "dims": grid.dims, "backend": backend, **call.kwargs}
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
            simulation = NamedSimulation(chosen, *call.args, **options, **stores)
            if first := simulation.step:
                print(f"Going on from step {first:,} of {checkpoint}", flush=True)
            every = 100 if check_every is None else check_every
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
    print(f"{name}: {steps:,} steps on {size} {results[0].dtype}, {meter.backend} back end")
    print(
        f"{rate:.3g} GCell/s over {meter.seconds:.3g} s of computing; "
        f"{time.perf_counter() - began:.3g} s with reading and writing"
    )
    if plot and before is not None:
        draw_panels({"start": before, f"after {steps:,} steps": after.compute()}, plot, overwrite)
    written = [str(path) for path in (output, plot, snapshots, checkpoint) if path]
    print(f"Wrote {', '.join(written)}" if written else "Nothing was kept: see --output and --plot")


@contextlib.contextmanager
def _reading(source: Path | None) -> Iterator[None]:
    """A damaged chunk shows only when it is read, as whatever its library raises."""
    try:
        yield
    except (OSError, RuntimeError, ValueError) as error:
        if isinstance(error, HpcArraysError) or not source:
            raise
        raise StorageError(f"The run on {source} failed. Is the file damaged? {error}") from error
