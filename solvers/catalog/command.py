"""The flags of `hpcarrays stencil`. `running.py` does the work."""

from pathlib import Path
from typing import Annotated

import typer

from hpcarrays.cli.groups import on_cluster

from .names import NAMES

_Text = str | None
_Count = int | None
_EVERY = "Steps between two of them. By default, a tenth of --steps."


@on_cluster
def stencil(
    name: Annotated[
        str, typer.Argument(help=f"One of {', '.join(NAMES)}; or FILE.py, or FILE.py:FUNCTION.")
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
    flags = dict(locals())
    from .running import run_job

    run_job(flags)
