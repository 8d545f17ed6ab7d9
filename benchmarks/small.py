"""Small work: importing, the command's help, compiling a new stencil, and a small run.

python benchmarks/small.py
"""

import functools
import os
import subprocess
import sys
import tempfile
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
    steps = {"": lambda: ha.iterate(STENCILS["2d4"], u, steps=100).compute()}
    row("100 steps of `2d4` on 256², once compiled", f"{side_by_side(steps, 4 * REPEATS)['']:.2g}")


if __name__ == "__main__":
    main()
