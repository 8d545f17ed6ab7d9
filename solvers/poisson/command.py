"""`hpcarrays poisson`: its flags. `running.py` does the work."""

from pathlib import Path
from typing import Annotated, Any

import typer

from hpcarrays.cli.groups import on_cluster


def _option(panel: str, text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, show_default=False)


_Text = str | None
_Real = float | None
_Count = int | None
_Path = Path | None
_CASE, _SOLVER, _OUT = "The reference case", "Solver", "Results"
_FILE = "Your own problem. A VALUE is a number, a variable beside f, FILE or FILE:VARIABLE"


@on_cluster
def poisson(
    file: Annotated[
        _Path,
        typer.Argument(
            help="NetCDF, Zarr or .npy, with f at the nodes. By default the reference case, whose "
            "solution is ln(1 + xy) for x and y from 0 to 3.",
            show_default=False,
        ),
    ] = None,
    intervals: Annotated[
        _Text, _option(_CASE, "For all axes, or as in 400,300: 1000.", "--intervals", "-n")
    ] = None,
    ndim: Annotated[_Count, _option(_CASE, "2, or 3 for ln(1 + xyz) on 128 intervals.")] = None,
    variable: Annotated[_Text, _option(_FILE, "The one that is f.")] = None,
    spacing: Annotated[
        _Text, _option(_FILE, "For axes without coordinates, as in 0.1 or y=0.1,x=0.2.")
    ] = None,
    boundary: Annotated[
        list[str] | None,
        _option(
            _FILE,
            "RULE, DIM=RULE or DIM=FIRST,LAST; may be repeated. A rule is dirichlet:VALUE, "
            "neumann:VALUE or periodic. By default dirichlet:0.",
            *("--boundary", "-b"),
        ),
    ] = None,
    coefficient: Annotated[
        _Text, _option(_FILE, "VALUE of k. By default the variable k, or 1.", "--coefficient", "-k")
    ] = None,
    mask: Annotated[
        _Text, _option(_FILE, "VALUE that is 0 where u is held at 0. By default the variable mask.")
    ] = None,
    guess: Annotated[_Text, _option(_FILE, "VALUE to start from: 0.")] = None,
    exact: Annotated[_Text, _option(_FILE, "VALUE to measure the error against.")] = None,
    preconditioner: Annotated[_Text, _option(_SOLVER, "multigrid, jacobi or none.")] = None,
    rtol: Annotated[_Real, _option(_SOLVER, "Stop at this relative residual: 1e-8.")] = None,
    step_tol: Annotated[
        _Real, _option(_SOLVER, "Stop instead when an update changes no node by this much.")
    ] = None,
    maxiter: Annotated[_Count, _option(_SOLVER, "Give up after so many iterations.")] = None,
    balance: Annotated[
        bool, _option(_SOLVER, "Remove any imbalance from a singular problem.", "--balance")
    ] = False,
    dtype: Annotated[_Text, _option(_SOLVER, "float64 or float32, whatever the file has.")] = None,
    backend: Annotated[_Text, _option(_SOLVER, "auto, cpu, cuda, opencl[:DEVICE], numpy.")] = None,
    chunks: Annotated[_Text, _option(_SOLVER, "Split the grid into such blocks.")] = None,
    output: Annotated[
        _Path, _option(_OUT, "The solution and its history: .nc or .zarr.", "--output", "-o")
    ] = None,
    plot: Annotated[
        _Path, _option(_OUT, "Solution, error and convergence: .png, .svg, .pdf or .jpg.")
    ] = None,
    overwrite: Annotated[bool, _option(_OUT, "Replace existing files.", "--overwrite")] = False,
) -> None:
    """Solve −∇·(k∇u) = f by conjugate gradients, with multigrid."""
    flags = {key: value for key, value in locals().items() if value is not None and value != []}
    from .running import run_job

    run_job(flags)
