"""`hpcarrays stencil`: run a stencil on a file or a generated grid."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from dask.base import compute

from hpcarrays.cli.options import parse_assignment, parse_boundaries
from hpcarrays.cli.plots import PICTURE_SUFFIXES, draw_panels, preview
from hpcarrays.errors import BadTypeError, BadValueError, HpcArraysError, StorageError
from hpcarrays.graph.iterate import iterate
from hpcarrays.io.reading import open_grid
from hpcarrays.io.writing import DATA_SUFFIXES, check_target, write_dataset

from . import starts
from .loading import load_stencil
from .stencils import STENCILS

_Text = str | None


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
) -> None:
    """Run a stencil for some steps, on a file or on a generated grid."""
    from hpcarrays.cli.meter import Meter

    from . import inputs

    for path, suffixes in ((output, DATA_SUFFIXES), (plot, PICTURE_SUFFIXES)):
        if path:
            check_target(path, suffixes, overwrite)
    if (source and shape) or (variable and not source):
        raise BadValueError("--shape is for a generated grid, and --variable is for an --input.")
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
    options: dict[str, Any] = {"boundary": rules, "dims": grid.dims, "chunks": grid.chunks}
    try:
        results = iterate(
            chosen, *call.args, **call.kwargs, steps=steps, backend=backend, **options
        )
    except BadTypeError as error:
        raise BadTypeError(f"{error}{' --dtype converts it.' * ('astype' in str(error))}") from None
    results = results if isinstance(results, tuple) else (results,)

    dataset = inputs.labelled_like(grid, results)
    if source and output:
        inputs.check_nothing_lost(source, output, dataset)

    meter, began = Meter(), time.perf_counter()
    with _reading(source), meter.watching(chosen.__name__, max(grid.field.size * steps, 1)):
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
    written = [str(path) for path in (output, plot) if path]
    print(
        f"Wrote {' and '.join(written)}" if written else "Nothing was kept: see --output and --plot"
    )


@contextlib.contextmanager
def _reading(source: Path | None) -> Iterator[None]:
    """A damaged chunk shows only when it is read, as whatever its library raises."""
    try:
        yield
    except (OSError, RuntimeError, ValueError) as error:
        if isinstance(error, HpcArraysError) or not source:
            raise
        raise StorageError(f"The run on {source} failed. Is the file damaged? {error}") from error
