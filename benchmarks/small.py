"""Small work: importing, the command's help, compiling a new stencil, and small runs.

python benchmarks/small.py
"""

import functools
import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
from hpcarrays.solvers.catalog import STENCILS
from timing import header, row, side_by_side

import hpcarrays as ha

REPEATS = 9
TIMED = "import time; {}; began = time.perf_counter(); {}; print(time.perf_counter() - began)"


def in_new_process(before, timed):
    """The seconds of `timed`, with no kernel built yet."""
    with tempfile.TemporaryDirectory() as cache:
        words = [sys.executable, "-c", TIMED.format(before, timed)]
        return float(subprocess.check_output(words, env={**os.environ, "HPCARRAYS_CACHE": cache}))


def first_run(name):
    before = (
        "import numpy as np; from hpcarrays import iterate; "
        f"from hpcarrays.solvers import catalog; s = catalog.STENCILS[{name!r}]"
    )
    return in_new_process(before, "iterate(s, np.ones([32] * len(s.reach), 'f4')).compute()")


def stepper(stencil, u):
    simulation = ha.Simulation(stencil, u)
    return lambda: simulation.run_to(simulation.step + 1)


def repeated(title, call):
    """The median of calls that follow each other, as in a user's loop."""
    row(title, f"{statistics.median(timeit.repeat(call, 'gc.enable()', number=1, repeat=300)):.2g}")


def main():
    command, u = Path(sys.executable).with_name("hpcarrays"), np.ones((256, 256), np.float32)
    cases = {
        "`import hpcarrays`, after `dask.array`": functools.partial(
            in_new_process, "import dask.array", "import hpcarrays; hpcarrays.iterate"
        ),
        "`hpcarrays --help`": lambda: subprocess.check_output([command, "--help"]),
        **{f"the first run of `{n}`": functools.partial(first_run, n) for n in ("2d4", "3d27")},
    }
    header("small work", "seconds")
    for title, seconds in side_by_side(cases, REPEATS).items():
        row(title, f"{seconds:.2g}")
    jacobi, tiny = STENCILS["2d4"], u[:32, :32]
    repeated("100 steps of `2d4` on 256²", lambda: ha.iterate(jacobi, u, steps=100).compute())
    repeated("one step of `iterate` on 32²", lambda: ha.iterate(jacobi, tiny).compute())
    repeated("`run_to(step + 1)` on 32², on threads", stepper(jacobi, tiny))
    with ha.connect(workers=2):
        repeated("`run_to(step + 1)` on 32², on two workers", stepper(jacobi, tiny))


if __name__ == "__main__":
    main()
