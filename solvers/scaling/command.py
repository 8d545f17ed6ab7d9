"""`hpcarrays scale` and `hpcarrays predict`."""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from hpcarrays.cli.groups import with_slurm_options
from hpcarrays.cli.options import option, parse_sizes
from hpcarrays.cluster.slurm import Request, parse_time
from hpcarrays.errors import BadValueError, DeadlineError, UnavailableError
from hpcarrays.grid.axes import whole_number

from ..catalog.names import NAMES
from . import launchers
from .study import MODES, Point, Study, StudySettings, blocks_for

_Text = str | None
_Count = int | None
_CASES = (*NAMES, "poisson", "wave")
_MOST_WORKERS = 2**16


@with_slurm_options
def scale(
    request: Request,
    case: Annotated[str, typer.Argument(help=f"One of {', '.join(_CASES)}.")] = "2d4",
    workers: Annotated[str, option("The counts to measure: 1,2.")] = "1,2",
    mode: Annotated[str, option("strong, weak or both.")] = "both",
    shape: Annotated[_Text, option("Of the grid; in weak scaling, of each worker's.")] = None,
    steps: Annotated[
        _Count, option("Of a stencil, 256; or of a shot, 300.", "--steps", "-n")
    ] = None,
    repeats: Annotated[int, option("Of each point: 3.")] = 3,
    launcher: Annotated[str, option("local, mpi (mpiexec, here) or slurm.")] = "local",
    threads: Annotated[_Count, option("For each worker: 1; in Slurm, its share.")] = None,
    gpus: Annotated[bool, option("Give each worker a GPU.", "--gpus")] = False,
    output: Annotated[Path | None, option("Its folder: scaling-CASE.", "--output", "-o")] = None,
    wait: Annotated[str, option("For Slurm's jobs, as in 2h. By default, not at all.")] = "0",
    dry_run: Annotated[bool, option("Show what would be run.", "--dry-run")] = False,
    trace: Annotated[bool, option("Trace one more run of each point.", "--trace")] = False,
) -> None:
    """Measure strong and weak scaling. Run it again to fill what is missing."""
    from hpcarrays.cluster.allocation import launched_ranks

    from . import cases
    from .report import report

    if launched_ranks():
        raise BadValueError(
            "scale starts its own workers. Run it alone, with --launcher mpi or slurm."
        )
    case, mode = _one_of(case, _CASES, "The case"), _one_of(mode, (*MODES, "both"), "--mode")
    launcher = _one_of(launcher, ("local", "mpi", "slurm"), "--launcher")
    usual = cases.usual_shape(case)
    sizes = parse_sizes(shape, "--shape", len(usual)) if shape else usual
    threads = threads if threads is None else whole_number(threads, "--threads", 1)
    settings = StudySettings(
        case, sizes, cases.check_size(case, sizes, steps), launcher, threads or 1, gpus
    )
    if launcher == "slurm":
        if gpus and not request.gpus_per_node:
            request = dataclasses.replace(request, gpus_per_node=request.tasks_per_node)
        asked = {
            key: getattr(request, key) for key in ("tasks_per_node", "cpus_per_task", "partition")
        }
        settings = dataclasses.replace(
            settings, threads=threads, gpus=bool(request.gpus_per_node), **asked
        )
    elif request != Request(seconds=request.seconds):
        raise BadValueError("Slurm's options, but for --time, go with --launcher slurm.")
    counts = sorted(set(parse_sizes(workers, "--workers", 1)))
    if counts[-1] > _MOST_WORKERS or not 1 <= repeats <= 1000:
        raise BadValueError(f"Give up to {_MOST_WORKERS:,} --workers, and 1 to 1,000 --repeats.")
    points = [Point(each, count) for each in MODES if mode in (each, "both") for count in counts]
    for point in points:
        blocks_for(sizes, point)
    study, seconds = (
        Study(output or Path(f"scaling-{case}"), settings, trace),
        parse_time(wait, "--wait"),
    )
    if dry_run:
        _show(study, points, repeats, request)
        return

    study.make_folder()
    study.runs()  # One that is damaged is refused before any work.
    missing, waiting = [point for point in points if study.lacks(point, repeats)], []
    if missing and launcher == "slurm":
        waiting = launchers.run_in_slurm(study, missing, repeats, request, seconds)
    else:
        launchers.run_here(study, missing, repeats, request.seconds)
    report(study)
    if failed := [
        point for point in missing if point not in waiting and study.lacks(point, repeats)
    ]:
        reasons = "\n".join(launchers.last_words(study, point) for point in failed)
        raise UnavailableError(
            f"{len(failed)} point(s) failed. Run this again to retry.\n{reasons}"
        )
    left = f"{len(waiting)} job(s) are still in the queue. Run this again to collect them."
    if waiting and seconds:
        raise DeadlineError(f"Waited {seconds:,} s, and {left}")
    if waiting:
        print(left)


def predict(
    what: Annotated[str, typer.Argument(help="A catalog stencil, or a study's folder.")] = "2d4",
    workers: Annotated[int, option("The most workers or GPUs: 2048.")] = 2048,
    shape: Annotated[_Text, option("By default the study's, or the published one.")] = None,
    steps: Annotated[_Count, option("By default the study's, or 1000.", "--steps", "-n")] = None,
    rate: Annotated[_Text, option("One worker's GCell/s.")] = None,
    latency: Annotated[_Text, option("Of an exchange, as in 20us.")] = None,
    bandwidth: Annotated[_Text, option("Of each worker's link, as in 12GB/s.")] = None,
    output: Annotated[Path | None, option("The table: .csv.", "--output", "-o")] = None,
    plot: Annotated[Path | None, option("Its picture: .png, .svg, .pdf or .jpg.")] = None,
    overwrite: Annotated[bool, option("Replace existing files.", "--overwrite")] = False,
) -> None:
    """Model a stencil's scaling, from a worker's speed and the link's. It measures nothing."""
    flags = dict(locals())
    from . import prediction

    prediction.predict(what, flags)


def _one_of(text: str, words: tuple[str, ...], what: str) -> str:
    if (word := text.strip().lower()) not in words:
        raise BadValueError(f"{what} is {text!r}. Use one of {', '.join(words)}.")
    return word


def _show(study: Study, points: list[Point], repeats: int, request: Request) -> None:
    settings = study.settings
    for point in points:
        gaps, shape = (
            study.gaps(point, repeats),
            "×".join(map(str, blocks_for(settings.shape, point).shape)),
        )
        print(f"# {point.mode}, {point.workers:,} worker(s), {shape}: {len(gaps)} repeat(s) to run")
        if study.lacks(point, repeats) and settings.launcher == "slurm":
            print(launchers.job_for(study, point, repeats, request).script())
