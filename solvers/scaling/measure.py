"""The process that gets workers and measures one point's missing repeats.

python -m hpcarrays.solvers.scaling.measure FOLDER MODE WORKERS REPEATS [trace]
"""

from __future__ import annotations

import sys
import time
from pathlib import Path

from hpcarrays import connect, trace
from hpcarrays.errors import BadValueError, HpcArraysError

from .cases import CheckedRun, prepare
from .link import measure_link
from .study import Measurement, Point, Study, blocks_for


def measure(study: Study, point: Point, repeats: int) -> None:
    """Start a point's workers, and add its missing repeats and trace to the study."""
    settings, began = study.settings, time.perf_counter()
    with connect(None, point.workers, settings.threads, settings.gpus) as client:
        start_up, threads = time.perf_counter() - began, max(client.nthreads().values())
        blocks, link = blocks_for(settings.shape, point), measure_link()
        run = prepare(settings.case, settings.shape, blocks, settings.steps)
        began = time.perf_counter()
        _checked(run())
        warm_up, shape = time.perf_counter() - began, list(blocks.shape)
        for repeat in study.gaps(point, repeats):
            seconds, work, error, _ = _checked(run())
            measurement = Measurement(
                mode=point.mode,
                workers=point.workers,
                repeat=repeat,
                shape=shape,
                seconds=seconds,
                work=work,
                error=error,
                start_up=start_up,
                warm_up=warm_up,
                threads=threads,
                **link._asdict(),
            )
            study.add(measurement)
        if path := study.missing_trace(point):
            run(trace(path))


def _checked(timing: CheckedRun) -> CheckedRun:
    if not timing.error <= timing.tolerance:
        raise BadValueError(
            f"The answer is wrong by {timing.error:.3g}, where {timing.tolerance:.3g} is allowed, "
            "so its time is not kept."
        )
    return timing


if __name__ == "__main__":
    folder, mode, workers, repeats, *traced = sys.argv[1:]
    try:
        measure(Study(Path(folder), traced=bool(traced)), Point(mode, int(workers)), int(repeats))
    except HpcArraysError as error:
        sys.exit(f"Error: {error}")
