"""What a local cluster's credentials cost: `ha.connect()` against the same cluster without them.

python benchmarks/credentials.py [REPEATS]

Each figure is a median, in wall time and in the CPU time of the script and its two workers.
"""

import contextlib
import os
import statistics
import sys
import time
from unittest import mock

import dask.array as da
import numpy as np
import psutil
from distributed import Security, wait
from hpcarrays.solvers.catalog import STENCILS
from timing import header, row

import hpcarrays as ha
from hpcarrays.cluster import local

SIDE = 4096


def connect(credentials):
    with contextlib.ExitStack() as stack:
        if not credentials:
            without = {"new_credentials": Security, "save_credentials": lambda *_: None}
            stack.enter_context(mock.patch.multiple(local, **without))
        return ha.connect(workers=2, threads=1, gpus=0)


def clocks():
    family = [psutil.Process(), *psutil.Process().children()]
    return np.array([time.perf_counter(), sum(sum(each.cpu_times()[:2]) for each in family)])


def exchanges(block, u, count):
    for _ in range(count):
        block.start_exchange(u)
        block.finish_exchange()


def cases(client):
    """Each by its name. Their inputs are on the workers already."""
    first, second = sorted(client.nthreads())
    large = client.submit(np.ones, 2**25, workers=[first])
    u = da.random.default_rng(0).random((2 * SIDE, SIDE), np.float32, chunks=SIDE).persist()
    wait([large, u])
    simulation = ha.Simulation(STENCILS["2d4"], u, chunks=SIDE)

    def halos(width, count):
        ha.run_blocks(exchanges, np.ones((8, width)), count, chunks=(4, width))

    def between_workers():
        copy = client.submit(np.copy, large, workers=[first], pure=False)
        client.submit(len, copy, workers=[second]).result()

    return {
        "2,000 exchanges of 128 bytes": lambda: halos(16, 2000),
        "200 exchanges of 1 MiB": lambda: halos(2**17, 200),
        "256 MiB from worker to worker": between_workers,
        "256 MiB to the script": large.result,
        f"resident: 512 steps of `2d4`, {SIDE}² a worker": lambda: simulation.run_to(
            simulation.step + 512, progress=False
        ),
        "lazy: the same": lambda: ha.iterate(STENCILS["2d4"], u, steps=512).sum().compute(),
    }


def measure(credentials):
    began = clocks()
    with connect(credentials) as client:
        found = {"start-up": clocks() - began}
        for name, run in cases(client).items():
            run()
            began = clocks()
            run()
            found[name] = clocks() - began
    return found


if __name__ == "__main__":
    trials = {False: [], True: []}
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stderr(nowhere):
        connect(False).close()  # The first pays for the imports.
        for _ in range(int(sys.argv[1]) if sys.argv[1:] else 5):
            for credentials, found in trials.items():
                found.append(measure(credentials))
    header("ms", "without", "with", "ratio", "CPU without", "CPU with", "ratio")
    for name in trials[True][0]:
        cells = []
        for clock in range(2):
            bare, locked = (statistics.median(t[name][clock] for t in trials[c]) for c in trials)
            cells += [f"{1e3 * bare:,.0f}", f"{1e3 * locked:,.0f}", f"{locked / bare:.2f}"]
        row(name, *cells)
