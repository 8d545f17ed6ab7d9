"""`hpcarrays wave`: its flags. `running.py` does the work."""

from pathlib import Path
from typing import Annotated

import typer

from hpcarrays.cli.groups import on_cluster
from hpcarrays.cli.options import option

_Text = str | None
_Texts = list[str] | None
_Real = float | None
_Count = int | None
_Path = Path | None
_Switch = bool | None
_FILE, _SHOTS, _SOLVER, _OUT = "The model's file", "Shots", "Solver", "Results"
_EVERY = "Steps between two of them. By default, a tenth of a shot's."


@on_cluster
def wave(
    model: Annotated[
        _Path,
        typer.Argument(
            help="A velocity model, or a .toml job file with these options as keys. By default, a "
            "layered 3-D model.",
            show_default=False,
        ),
    ] = None,
    units: Annotated[_Text, option("Of its values, such as km/s.", panel=_FILE)] = None,
    spacing: Annotated[_Text, option("Metres, as in 10 or x=30,z=10.", panel=_FILE)] = None,
    shape: Annotated[_Text, option("Nodes, as in z=41,x=21,y=21.", panel=_FILE)] = None,
    origin: Annotated[_Text, option("Its first node, in metres.", panel=_FILE)] = None,
    dims: Annotated[_Text, option("Its axes, as in x,z.", panel=_FILE)] = None,
    variable: Annotated[_Text, option("In NetCDF, HDF5 or Zarr.", panel=_FILE)] = None,
    file_format: Annotated[
        _Text, option("segy, su, raw, netcdf, hdf5, zarr, npy.", panel=_FILE)
    ] = None,
    file_dtype: Annotated[_Text, option("Of a raw file: float32.", panel=_FILE)] = None,
    file_order: Annotated[
        _Text, option("C, or F if the first axis is fastest.", panel=_FILE)
    ] = None,
    byteorder: Annotated[_Text, option("little or big.", panel=_FILE)] = None,
    offset: Annotated[_Count, option("Bytes of a raw file's header.", panel=_FILE)] = None,
    header: Annotated[_Texts, option("NAME=VALUE, in place of SEG-Y's.", panel=_FILE)] = None,
    water: Annotated[_Real, option("m/s, for the nodes that hold 0.", panel=_FILE)] = None,
    source: Annotated[
        _Texts,
        option(
            "As in x=500,z=20. Repeat it, or give a range such as x=0:900:300, for more shots. By "
            "default, the middle of the top.",
            panel=_SHOTS,
        ),
    ] = None,
    receivers: Annotated[
        _Texts,
        option(
            "As in x=0:1000:10,z=20; may be repeated. By default, a line along x through each "
            "source.",
            panel=_SHOTS,
        ),
    ] = None,
    frequency: Annotated[
        _Real,
        option("Of a Ricker wavelet, in Hz. By default, what the grid can carry.", panel=_SHOTS),
    ] = None,
    delay: Annotated[_Real, option("Seconds to its peak: 1.5 periods.", panel=_SHOTS)] = None,
    wavelet: Annotated[_Path, option("Your own: text, NetCDF or Zarr.", panel=_SHOTS)] = None,
    duration: Annotated[
        _Real, option("Seconds. By default, enough for the bottom's echo.", panel=_SHOTS)
    ] = None,
    sample: Annotated[_Real, option("Seconds between samples: dt.", panel=_SHOTS)] = None,
    dt: Annotated[_Real, option("The step in seconds: 0.9 of the limit.", panel=_SOLVER)] = None,
    order: Annotated[_Count, option("In space, 2 to 16: 8.", panel=_SOLVER)] = None,
    absorb: Annotated[_Count, option("Cells of absorbing layer: 12.", panel=_SOLVER)] = None,
    free_surface: Annotated[_Switch, option("Zero pressure at the top.", panel=_SOLVER)] = None,
    max_velocity: Annotated[_Real, option("m/s that fix dt and the layers.", panel=_SOLVER)] = None,
    dtype: Annotated[_Text, option("float32 or float64.", panel=_SOLVER)] = None,
    backend: Annotated[
        _Text, option("auto, cpu, cuda, opencl[:DEVICE], numpy.", panel=_SOLVER)
    ] = None,
    chunks: Annotated[_Text, option("Split each shot into such blocks.", panel=_SOLVER)] = None,
    output: Annotated[
        _Path, option("The gathers: .nc, .zarr, .sgy, .segy or .su.", "--output", "-o", panel=_OUT)
    ] = None,
    plot: Annotated[
        _Path, option("The first shot: .png, or .gif to animate it.", panel=_OUT)
    ] = None,
    snapshots: Annotated[_Path, option("A Zarr store for the wavefields.", panel=_OUT)] = None,
    snapshot_every: Annotated[_Count, option(_EVERY, panel=_OUT)] = None,
    checkpoint: Annotated[
        _Path, option("Keep the shots here, and go on from it.", panel=_OUT)
    ] = None,
    checkpoint_every: Annotated[_Count, option(_EVERY, panel=_OUT)] = None,
    overwrite: Annotated[
        _Switch, option("Replace existing files.", "--overwrite", panel=_OUT)
    ] = None,
    dry_run: Annotated[
        _Switch, option("Print the plan, and stop.", "--dry-run", panel=_OUT)
    ] = None,
) -> None:
    """Send acoustic waves through a velocity model, and record shot gathers."""
    flags = dict(locals())
    from .job import gather_values
    from .running import run_job

    run_job(gather_values(flags))
