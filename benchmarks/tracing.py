"""What a trace costs on the standard runs, and the trace that the docs read.

python benchmarks/tracing.py [threads] [workers] [example]
"""

import contextlib
import functools
import statistics
import sys
import time
import timeit

import dask
import dask.array as da
import numpy as np
import xarray as xr
from hpcarrays.solvers import acoustic, poisson
from hpcarrays.solvers.catalog import STENCILS
from timing import header, row

import hpcarrays as ha
from hpcarrays.tracing.recording import span

PAIRS = 41
SURE = 13
"""With this many pairs left out at each end, the rest hold the median with a chance of 97%."""


def standard_runs():
    u = da.random.default_rng(0).random((8192, 8192), np.float32, chunks=(4096, 8192)).persist()
    simulation = ha.Simulation(STENCILS["2d4"], u)
    nodes = np.linspace(0, 1, 1025)
    f = xr.DataArray(np.ones((1025, 1025)), {"y": nodes, "x": nodes})
    vp = xr.DataArray(np.full((128,) * 3, 2e3), dict.fromkeys("zyx", np.arange(128) * 10.0))
    middle = dict.fromkeys("zyx", 640.0)
    shot = acoustic.Shot(middle, middle | {"x": vp["x"].values})
    return {
        "`2d4`, lazy": lambda: ha.iterate(STENCILS["2d4"], u, steps=64).max().compute(),
        "`2d4`, resident": lambda: simulation.run_to(simulation.step + 64),
        "Poisson": functools.partial(poisson.Solver(f).solve, f),
        "a shot": functools.partial(acoustic.Solver(duration=0.2).forward, vp, [shot]),
    }


def event_seconds(traced):
    def one():
        with span("pack", "pack"):
            pass

    with ha.trace() if traced else contextlib.nullcontext():
        return min(timeit.repeat(one, number=2000, repeat=9)) / 2000


def timed(run, traced):
    """The run's seconds, and with a trace, those to collect it and the events of one process."""
    with ha.trace() if traced else contextlib.nullcontext() as trace:
        began = time.perf_counter()
        run()
        ended = time.perf_counter()
    closing = time.perf_counter() - ended
    return ended - began, closing, traced and trace.to_dataframe()["worker"].value_counts().max()


def costs(title):
    on, off = event_seconds(True), event_seconds(False)
    print(f"\nAn event takes {on * 1e6:.2f} µs, and {off * 1e6:.2f} µs outside a trace.")
    header(title, "s", "events", "their cost", "outside a trace", "measured", "to collect, s")
    for name, run in standard_runs().items():
        timed(run, True)
        # Which of a pair goes first takes turns.
        pairs = [{t: timed(run, t) for t in (n % 2 == 0, n % 2 == 1)} for n in range(PAIRS)]
        plain = statistics.median(pair[False][0] for pair in pairs)
        extras = sorted(pair[True][0] / pair[False][0] - 1 for pair in pairs)
        low, middle, high = extras[SURE], extras[PAIRS // 2], extras[-1 - SURE]
        closing, events = np.median([pair[True][1:] for pair in pairs], axis=0)
        row(
            *(name, f"{plain:.2f}", f"{events:,.0f}"),
            *(f"{events * each / plain:.3%}" for each in (on, off)),
            *(f"{middle:+.1%} ({low:+.1%} to {high:+.1%})", f"{closing:.2f}"),
        )


def threads():
    costs("on threads")


def workers():
    with ha.connect(workers=2, threads=1, gpus=0):
        costs("on two workers")


def example():
    u = da.random.default_rng(0).random((2048, 8192), np.float32, chunks=(1024, 8192))
    depth = dask.config.set({"hpcarrays.steps-per-exchange": 32})
    with ha.connect(workers=2, threads=1, gpus=0), depth:
        simulation = ha.Simulation(STENCILS["2d4"], u)
        simulation.run_to(32)
        with ha.trace() as trace:
            simulation.run_to(32 * 21)
    print(trace.summary())
    borders = trace.to_dataframe().query("kind == 'border' and worker == 'worker 0'")["begin"]
    trace.plot("docs/trace.png", borders.iloc[8] - 0.012, borders.iloc[11] + 0.02)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("threads", "workers"):
        globals()[part]()
