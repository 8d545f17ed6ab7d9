"""`hpcarrays wave`: its flags. `running.py` does the work."""

from pathlib import Path
from typing import Annotated, Any

import typer

from hpcarrays.cli.groups import on_cluster


def _option(panel: str, text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, show_default=False)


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
    units: Annotated[_Text, _option(_FILE, "Of its values, such as km/s.")] = None,
    spacing: Annotated[_Text, _option(_FILE, "Metres, as in 10 or x=30,z=10.")] = None,
    shape: Annotated[_Text, _option(_FILE, "Nodes, as in z=41,x=21,y=21.")] = None,
    origin: Annotated[_Text, _option(_FILE, "Its first node, in metres.")] = None,
    dims: Annotated[_Text, _option(_FILE, "Its axes, as in x,z.")] = None,
    variable: Annotated[_Text, _option(_FILE, "In NetCDF, HDF5 or Zarr.")] = None,
    file_format: Annotated[_Text, _option(_FILE, "segy, su, raw, netcdf, hdf5, zarr, npy.")] = None,
    file_dtype: Annotated[_Text, _option(_FILE, "Of a raw file: float32.")] = None,
    file_order: Annotated[_Text, _option(_FILE, "C, or F if the first axis is fastest.")] = None,
    byteorder: Annotated[_Text, _option(_FILE, "little or big.")] = None,
    offset: Annotated[_Count, _option(_FILE, "Bytes of a raw file's header.")] = None,
    header: Annotated[_Texts, _option(_FILE, "NAME=VALUE, in place of SEG-Y's.")] = None,
    water: Annotated[_Real, _option(_FILE, "m/s, for the nodes that hold 0.")] = None,
    source: Annotated[
        _Texts,
        _option(
            _SHOTS,
            "As in x=500,z=20. Repeat it, or give a range such as x=0:900:300, for more shots. By "
            "default, the middle of the top.",
        ),
    ] = None,
    receivers: Annotated[
        _Texts,
        _option(
            _SHOTS,
            "As in x=0:1000:10,z=20; may be repeated. By default, a line along x through each "
            "source.",
        ),
    ] = None,
    frequency: Annotated[
        _Real, _option(_SHOTS, "Of a Ricker wavelet, in Hz. By default, what the grid can carry.")
    ] = None,
    delay: Annotated[_Real, _option(_SHOTS, "Seconds to its peak: 1.5 periods.")] = None,
    wavelet: Annotated[_Path, _option(_SHOTS, "Your own: text, NetCDF or Zarr.")] = None,
    duration: Annotated[
        _Real, _option(_SHOTS, "Seconds. By default, enough for the bottom's echo.")
    ] = None,
    sample: Annotated[_Real, _option(_SHOTS, "Seconds between samples: dt.")] = None,
    dt: Annotated[_Real, _option(_SOLVER, "The step in seconds: 0.9 of the limit.")] = None,
    order: Annotated[_Count, _option(_SOLVER, "In space, 2 to 16: 8.")] = None,
    absorb: Annotated[_Count, _option(_SOLVER, "Cells of absorbing layer: 12.")] = None,
    free_surface: Annotated[_Switch, _option(_SOLVER, "Zero pressure at the top.")] = None,
    max_velocity: Annotated[_Real, _option(_SOLVER, "m/s that fix dt and the layers.")] = None,
    dtype: Annotated[_Text, _option(_SOLVER, "float32 or float64.")] = None,
    backend: Annotated[_Text, _option(_SOLVER, "auto, cpu, cuda, opencl[:DEVICE], numpy.")] = None,
    chunks: Annotated[_Text, _option(_SOLVER, "Split each shot into such blocks.")] = None,
    output: Annotated[
        _Path, _option(_OUT, "The gathers: .nc, .zarr, .sgy, .segy or .su.", "--output", "-o")
    ] = None,
    plot: Annotated[_Path, _option(_OUT, "The first shot: .png, or .gif to animate it.")] = None,
    snapshots: Annotated[_Path, _option(_OUT, "A Zarr store for the wavefields.")] = None,
    snapshot_every: Annotated[_Count, _option(_OUT, _EVERY)] = None,
    checkpoint: Annotated[_Path, _option(_OUT, "Keep the shots here, and go on from it.")] = None,
    checkpoint_every: Annotated[_Count, _option(_OUT, _EVERY)] = None,
    overwrite: Annotated[_Switch, _option(_OUT, "Replace existing files.", "--overwrite")] = None,
    dry_run: Annotated[_Switch, _option(_OUT, "Print the plan, and stop.", "--dry-run")] = None,
) -> None:
    """Send acoustic waves through a velocity model, and record shot gathers."""
    flags = dict(locals())
    from .job import gather_values
    from .running import run_job

    run_job(gather_values(flags))
