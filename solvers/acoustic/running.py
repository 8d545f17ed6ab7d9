"""Doing what `hpcarrays wave` was asked to: the plan, the shots, and their files."""

from __future__ import annotations

import contextlib
import math
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from dask.utils import format_bytes

from hpcarrays.cli.stores import parse_stores
from hpcarrays.errors import BadValueError
from hpcarrays.io.writing import PICTURE_SUFFIXES, check_target

from . import pictures
from .gathers import GATHER_SUFFIXES, check_writable, write_gathers
from .geometry import make_shots
from .job import parse_headers, per_axis, read_wavelet
from .layered import layered_model
from .medium import Medium, parse_medium
from .model import open_model
from .plan import Plan, make_plan
from .quantities import positive_number
from .scheme import longest_step
from .sharing import shot_bytes
from .solver import Solver, settings_of
from .survey import run_survey
from .wavefields import Filming
from .wavelets import BANDWIDTH, Ricker, loud_times, parse_wavelet

_OF_THE_FILE = (
    *("units", "spacing", "shape", "origin", "dims", "variable", "byteorder", "offset"),
    *("file_format", "file_dtype", "file_order", "header"),
)
_OF_THE_SOLVER = (
    *("duration", "sample", "dt", "order", "absorb", "free_surface", "max_velocity"),
    *("dtype", "backend"),
)
_CELLS_PER_WAVELENGTH = 5
_TAIL = 1.15  # periods that are recorded after the echo


def run_job(values: Mapping[str, Any]) -> None:
    began, get = time.perf_counter(), values.get
    output, plot, overwrite = get("output"), get("plot"), get("overwrite", False)
    for path, suffixes in (
        (output, GATHER_SUFFIXES),
        (plot, (*PICTURE_SUFFIXES, pictures.ANIMATED)),
    ):
        if path:
            check_target(path, suffixes, overwrite)
    inputs = [path for path in (get("model"), get("wavelet")) if path]
    if output and any(output.resolve().is_relative_to(path.resolve()) for path in inputs):
        raise BadValueError(f"--output {output} would replace an input. Choose another name.")
    medium = parse_medium(_model(values))
    settings = settings_of(_solver(values, medium))
    chunks = per_axis(get("chunks"), "--chunks")
    plan = make_plan(settings, medium, make_shots(values, medium, settings), chunks)
    if output:
        check_writable(output, plan.sample, plan.samples)
    kept = (get("checkpoint"), get("checkpoint_every")), (get("snapshots"), get("snapshot_every"))
    stores = parse_stores(*kept, plan.steps, [*inputs, output, plot])
    print(*_described(plan, str(get("model", "layered"))), sep="\n", flush=True)
    if get("dry_run"):
        return

    with _filmings(plan, plot) as filmings:
        checkpoint, snapshots = stores.get("checkpoint"), stores.get("snapshots")
        gathers, effort = run_survey(plan, checkpoint, snapshots, True, filmings)
        if output:
            write_gathers(gathers, output, overwrite)
        if plot:
            pictures.draw(plan, gathers, filmings[0], plot, overwrite)
    if earlier := len(plan.shots) * plan.steps - effort.steps:
        print(f"{earlier:,} steps came from {get('checkpoint')}")
    if effort.steps:
        rate = effort.steps * math.prod(plan.grid.shape) / effort.seconds / 1e9
        print(
            f"{rate:.3g} GCell/s over {effort.seconds:.3g} s of computing, {effort.backend} back "
            f"end; {time.perf_counter() - began:.3g} s in all"
        )
    written = [str(path) for path in (output, plot, get("snapshots"), get("checkpoint")) if path]
    print(f"Wrote {', '.join(written)}" if written else "Nothing was kept: see --output and --plot")


def _model(values: Mapping[str, Any]) -> Any:
    given = {key: values[key] for key in _OF_THE_FILE if key in values}
    if "model" not in values:
        if stray := values.keys() & {*given, "water"}:
            raise BadValueError(
                f"--{min(stray).replace('_', '-')} is for a model's file. Name one."
            )
        return layered_model()
    for key in given.keys() & {"spacing", "shape", "origin"}:
        given[key] = per_axis(given[key], f"--{key}")
    options = {key.removeprefix("file_"): value for key, value in given.items()}
    options["headers"] = parse_headers(options.pop("header", None))
    vp = open_model(values["model"], **options)
    if "water" in values:
        vp = vp.where(vp != 0, positive_number(values["water"], "--water", "m/s"))
    return vp


def _solver(values: Mapping[str, Any], medium: Medium) -> Solver:
    if "wavelet" in values and values.keys() & {"frequency", "delay"}:
        raise BadValueError("--frequency and --delay are for a Ricker wavelet, not for --wavelet.")
    if "wavelet" in values:
        wavelet: Any = parse_wavelet(read_wavelet(values["wavelet"]))
    else:
        carried = medium.slowest / (BANDWIDTH * _CELLS_PER_WAVELENGTH * max(medium.spacing))
        wavelet = Ricker(values.get("frequency", float(f"{carried:.2g}")), values.get("delay"))
    deep, *wide = (high - low for low, high in medium.extent)
    echo = math.hypot(2 * deep, max(wide) / 2) / ((medium.slowest + medium.fastest) / 2)
    options = {key: values[key] for key in _OF_THE_SOLVER if key in values}
    duration = echo + max(loud_times(wavelet)[1], 0) + _TAIL / wavelet.f
    return Solver(wavelet, **{"duration": float(f"{duration:.2g}"), **options})


def _described(plan: Plan, name: str) -> Iterator[str]:
    medium, grid = plan.medium, plan.grid
    axes = zip(medium.dims, grid.nodes, grid.spacing, strict=True)
    sizes = ", ".join(f"{dim} {nodes} × {h:g} m" for dim, nodes, h in axes)
    yield f"Model   {name}: {sizes}; {medium.slowest:.5g} to {medium.fastest:.5g} m/s"
    yield (
        f"Grid    {'×'.join(map(str, grid.shape))} with layers of {grid.absorb}"
        f"{', a free surface' * grid.free_surface}, order {grid.order}, {grid.dtype}; "
        f"{format_bytes(shot_bytes(grid))} of memory for a shot"
    )
    limit = longest_step(grid.order, grid.spacing, grid.velocity)
    yield f"Time    dt {grid.dt:.6g} s, {grid.dt / limit:.0%} of the limit; {plan.steps:,} steps"
    yield (
        f"Waves   up to {plan.highest_frequency:.3g} Hz; {plan.cells_per_wavelength:.1f} cells per "
        "shortest wavelength"
    )
    shots, receivers, samples = plan.gather_shape
    yield f"Shots   {shots:,} × {receivers:,} receivers × {samples:,} samples of {plan.sample:g} s"


@contextlib.contextmanager
def _filmings(plan: Plan, plot: Path | None) -> Iterator[list[Filming]]:
    """The picture's frames are kept beside it for a while, where workers can reach them too."""
    if not plot:
        yield []
        return
    with tempfile.TemporaryDirectory(prefix=".hpcarrays-partial-", dir=plot.resolve().parent) as at:
        yield [pictures.filming_for(plan, plot, Path(at, "frames.zarr"))]
