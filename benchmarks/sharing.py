"""Each schedule on each of five kernels, on two unequal devices with a core each.

python benchmarks/sharing.py [workers] [stencil] [pocl]

The slow worker is bound to a core with two processes that spin, so it gets a third of that.
"""

import os

os.environ |= {"OPENBLAS_NUM_THREADS": "1", "POCL_MAX_PTHREAD_COUNT": "1"}

import contextlib
import functools
import subprocess
import sys
import time

import cloudpickle
import dask
import dask.array as da
import numpy as np
import psutil
import sharing_kernels
from hpcarrays.solvers.catalog import STENCILS
from timing import header, row, side_by_side

import hpcarrays as ha
from hpcarrays.sharing.schedule import Auto, Dynamic, HGuided, Static

REPEATS = 3


@contextlib.contextmanager
def unequal_workers():
    cloudpickle.register_pickle_by_value(sharing_kernels)
    with ha.connect(workers=2, threads=1, gpus=0) as client, contextlib.ExitStack() as stack:
        pids = sorted(client.run(lambda dask_worker: (dask_worker.name, os.getpid())).values())
        cores = sorted(os.sched_getaffinity(0))[:2]
        for (_, pid), core in zip(pids, cores, strict=True):
            for thread in psutil.Process(pid).threads():
                os.sched_setaffinity(thread.id, [core])
        for _ in range(2):
            spinner = subprocess.Popen([sys.executable, "-c", "while True: pass"])
            stack.callback(spinner.kill)
            os.sched_setaffinity(spinner.pid, cores[1:])
        yield


def compare(title, **options):
    """Static has the shares that a first run of each device alone gives. Others are untuned."""
    header(
        title,
        "alone, s",
        "Static",
        "Dynamic(32)",
        "HGuided(2, 8)",
        "Auto",
        "Auto over the best alone",
    )
    for name, make in sharing_kernels.CASES.items():
        case = make(np.random.default_rng(0))

        def run(make_schedule, case=case):
            began, schedule = time.perf_counter(), make_schedule()
            result = ha.parallel_for(case.kernel, *case.inputs, schedule=schedule, **options)
            seconds = time.perf_counter() - began
            assert abs(result.compute() - case.wanted).max() <= case.tolerance * case.wanted.max()
            return seconds

        run(Auto)
        schedules = {n: functools.partial(Static, [1 - n, n]) for n in (0, 1)}
        shares = [1 / run(each) for each in schedules.values()]
        schedules |= {"static": functools.partial(Static, shares), "dynamic": lambda: Dynamic(32)}
        schedules |= {"guided": lambda: HGuided(2, 8), "auto": Auto}
        runs = {key: functools.partial(run, each) for key, each in schedules.items()}
        first, second, *shared = side_by_side(runs, REPEATS).values()
        efficiencies = (f"{1 / seconds / (1 / first + 1 / second):.0%}" for seconds in shared)
        row(
            name,
            f"{first:.2f}, {second:.2f}",
            *efficiencies,
            f"{min(first, second) / shared[-1]:.2f}×",
        )


def workers():
    with unequal_workers():
        compare("two workers")


def pocl():
    compare("a thread and PoCL", devices=["cpu", "opencl"])


def stencil(steps=768):
    def run(balance):
        with dask.config.set({"hpcarrays.balance": balance}):
            return simulations[balance].run_to(simulations[balance].step + steps)["u"]

    with unequal_workers():
        u = da.random.default_rng(0).random((8192, 8192), np.float32, chunks=(1024, -1))
        simulations = {balance: ha.Simulation(STENCILS["2d4"], u) for balance in (False, True)}
        equal, sized = run(False), run(True)
        assert (equal == sized).all()
        seconds = side_by_side({b: functools.partial(run, b) for b in simulations}, REPEATS)
    header(f"`2d4`, 8192², {steps} steps", "rows", "seconds", "speed")
    for balance, result in ((False, equal), (True, sized)):
        title, ratio = (
            ["equal blocks", "sized by speed"][balance],
            seconds[False] / seconds[balance],
        )
        row(
            title,
            " and ".join(map(str, result.chunks[0])),
            f"{seconds[balance]:.1f}",
            f"{ratio:.2f}×",
        )


if __name__ == "__main__":
    for part in sys.argv[1:] or ("workers", "stencil", "pocl"):
        globals()[part]()
