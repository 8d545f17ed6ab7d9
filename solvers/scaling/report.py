"""A study's table, its CSV files and its picture."""

from __future__ import annotations

import csv
import itertools
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hpcarrays.extension.files import replacing

from .study import MODES, Measurement, Study

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

COLOURS = dict(zip(MODES, ("#1f6fb2", "#d9730d"), strict=True))


class Row(NamedTuple):
    """The summary of one point's repeats.

    `seconds` is the median. Efficiency is against the fewest workers that were measured.
    """

    mode: str
    workers: int
    shape: str
    repeats: int
    seconds: float
    fastest: float
    slowest: float
    gcells_per_second: float
    efficiency: float
    start_up: float
    warm_up: float
    error: float


def summarise(runs: Sequence[Measurement]) -> list[Row]:
    """A row for each point that has measurements."""
    rows: list[Row] = []
    for (mode, workers), group in itertools.groupby(sorted(runs), lambda run: run[:2]):
        found = list(group)
        times = [run.seconds for run in found]
        seconds = statistics.median(times)
        base = next(((r.workers, r.seconds) for r in rows if r.mode == mode), (workers, seconds))
        row = Row(
            *(mode, workers, _shape(found[0]), len(found), seconds, min(times), max(times)),
            statistics.median(run.work / run.seconds for run in found) / 1e9,
            efficiency(mode, base[0], base[1], workers, seconds),
            statistics.median(run.start_up for run in found),
            statistics.median(run.warm_up for run in found),
            max(run.error for run in found),
        )
        rows.append(row)
    return rows


def efficiency(mode: str, fewest: int, their_seconds: float, workers: int, seconds: float) -> float:
    """The parallel efficiency of a point, against the time on the `fewest` workers."""
    return their_seconds / seconds * (fewest / workers if mode == "strong" else 1)


def report(study: Study) -> None:
    """Print a study's table, and write its CSV files and its picture to its folder."""
    if not (runs := study.runs()):
        return
    rows = summarise(runs)
    table = ([*(run._asdict() | {"shape": _shape(run)}).values()] for run in runs)
    write_csv(study.folder / "runs.csv", Measurement._fields, table)
    write_csv(study.folder / "summary.csv", Row._fields, rows)
    _draw(study, rows)
    print_table(
        [
            "mode",
            "workers",
            "grid",
            "seconds",
            "range",
            "GCell/s",
            "efficiency",
            "start-up",
            "error",
        ],
        (
            [
                *(row.mode, f"{row.workers:,}", row.shape, f"{row.seconds:.3g}"),
                *(f"{row.fastest:.3g} to {row.slowest:.3g}", f"{row.gcells_per_second:.3g}"),
                *(f"{row.efficiency:.0%}", f"{row.start_up:.1f} s", f"{row.error:.0e}"),
            ]
            for row in rows
        ),
    )
    print(f"Wrote runs.csv, summary.csv and scaling.png in {study.folder}")
    if study.traced:
        print(f"The traces are in {study.folder / 'traces'}: see hpcarrays report")


def print_table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print columns that are aligned to the right."""
    lines = [titles, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.rjust, line, widths)).rstrip())


def write_csv(
    path: Path, titles: Sequence[str], rows: Iterable[Sequence[object]], overwrite: bool = True
) -> None:
    """Write a table, whole or not at all."""
    with replacing(path, overwrite) as new, new.open("w", newline="") as file:
        csv.writer(file).writerows([titles, *rows])


def new_figure(title: str, workers: Iterable[int], label: str) -> tuple[Figure, Axes, Axes]:
    """A figure with axes for the time and for the efficiency."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import NullFormatter, NullLocator, PercentFormatter

    figure = Figure(figsize=(10, 4.4), layout="constrained")
    figure.suptitle(title)
    time, share = figure.subplots(1, 2)
    time.set(ylabel="seconds", yscale="log")
    time.yaxis.set_major_formatter("{x:g}")
    time.yaxis.set_minor_formatter(NullFormatter())
    share.set(ylabel="efficiency")
    share.yaxis.set_major_formatter(PercentFormatter(1))
    share.update_datalim([(1, 0), (1, 1.05)], updatex=False)
    ticks = sorted(set(workers))
    for axes in (time, share):
        axes.set(xlabel=label, xscale="log")
        axes.set_xticks(ticks, map(str, ticks), fontsize="small")
        axes.xaxis.set_minor_locator(NullLocator())
        axes.grid(alpha=0.3)
    return figure, time, share


def save_figure(figure: Figure, path: Path, overwrite: bool) -> None:
    """Write a figure from `new_figure`.

    The times get a few round labels, whether they span a tenth or many powers of ten.
    """
    from matplotlib.ticker import LogLocator, MaxNLocator

    low, high = (time := figure.axes[0]).get_ylim()
    if high < 500 * low:
        ticks = LogLocator(subs=(1, 2, 5)) if high > 10 * low else MaxNLocator(6, steps=(1, 2, 5))
        time.yaxis.set_major_locator(ticks)
    with replacing(path, overwrite) as new:
        figure.savefig(new, dpi=110)


def _draw(study: Study, rows: Sequence[Row]) -> None:
    settings = study.settings
    title = f"{settings.case}, {'×'.join(map(str, settings.shape))}: medians, and their ranges"
    figure, time, share = new_figure(title, (row.workers for row in rows), "workers")
    for mode, group in itertools.groupby(rows, lambda row: row.mode):
        own, colour = list(group), COLOURS[mode]
        workers, ideal = [r.workers for r in own], [r.seconds * r.efficiency for r in own]
        fastest, slowest = [r.fastest for r in own], [r.slowest for r in own]
        time.plot(workers, [r.seconds for r in own], color=colour, marker="o", label=mode)
        time.fill_between(workers, fastest, slowest, color=colour, alpha=0.2)
        time.plot(workers, ideal, ":", color=colour, label=f"{mode}, ideal")
        share.plot(workers, [r.efficiency for r in own], color=colour, marker="o", label=mode)
        best, worst = np.divide(ideal, fastest), np.divide(ideal, slowest)
        share.fill_between(workers, best, worst, color=colour, alpha=0.2)
    time.legend()
    save_figure(figure, study.folder / "scaling.png", True)


def _shape(run: Measurement) -> str:
    return "x".join(map(str, run.shape))
