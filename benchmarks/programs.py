"""NumPy programs in float64, beside DaCe, JAX and parallel Numba loops written by hand.

python benchmarks/programs.py [CASE ...] [small] [compiling] [memory] [workers]

The cases are those of `program_cases.py`, and with no names it runs everything. DaCe takes part
if DACE_PYTHON names a Python that has it, since it needs NumPy 1. For example:

uv venv dace
uv pip install -p dace dace==1.0.2 'networkx<3.3' 'sympy<1.13' 'numpy<2' cmake setuptools
export DACE_PYTHON=$PWD/dace/bin/python
"""

import argparse
import contextlib
import functools
import multiprocessing
import os
import runpy
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import dask
import numpy as np
import psutil
from distributed import Client, get_worker
from memory import peak
from program_cases import CASES
from program_peers import PEERS, NoAnswerError
from timing import header, row, side_by_side

import hpcarrays as ha
from hpcarrays.runtime.simulation import last_ending

REPEATS = 3
# No peer blocks in time, so none's rate depends on the steps that it is timed over.
PEER_STEPS = {"jacobi": 10, "fdtd": 20, "heat": 8, "water": 16, "d2q9": 8, "euler": 2, "cavity": 2}
EXAMPLES = Path(__file__).parents[1] / "examples"


def values_after(simulation, steps):
    result = simulation.run_to(steps, progress=False)
    return {name: array.values for name, array in result.items()}


def compare(name, size, peers):
    """Our time is of the whole call, with recording and copying. The steps' part is shown too."""
    case, count, stepping = CASES[name], PEER_STEPS.get(name, 1), []
    size = size or case.size
    program, arguments = ha.program(case.step), case.arguments(size)

    def ours():
        simulation = ha.Simulation(program, *arguments)
        values_after(simulation, case.steps)
        stepping.append(last_ending(simulation).seconds)

    wanted = values_after(ha.Simulation(program, *arguments), count)
    contenders, cells = {"hpcarrays": ours}, {}
    with contextlib.ExitStack() as stack:
        for peer in peers:
            try:
                answer, run = stack.enter_context(PEERS[peer](name, size, count))
            except NoAnswerError as reason:
                cells[peer] = reason
                continue
            for key, values in wanted.items():
                error = np.abs(answer[key] - values).max() / np.abs(values).max()
                if not error < 1e-9:
                    cells[peer] = f"its {key} differs by {error:.1g}"
            if peer not in cells:
                contenders[peer] = lambda run=run: run() * case.steps / count
        seconds = side_by_side(contenders, REPEATS)
    own = seconds.pop("hpcarrays")
    cells |= {peer: f"{taken:.3g}" for peer, taken in seconds.items()}
    row(
        f"{case.title}, {'×'.join(map(str, arguments[0].shape))}, {case.steps} steps",
        f"{own:.3g}",
        f"{np.median(stepping):.3g}",
        *(cells[peer] for peer in peers),
        f"{min(seconds.values()) / own:.2f}×" if seconds else "",
    )


def burgers(u, t):
    dt = 0.2 / np.abs(u).max()
    flux = 0.5 * u**2
    u[1:, 1:] -= dt * (2 * flux[1:, 1:] - flux[:-1, 1:] - flux[1:, :-1])
    return u, t + dt


def small(steps=10_000):
    start, program = 1 + np.random.default_rng(0).random((64, 64)), ha.program(burgers)

    def by_numpy():
        u, t = start.copy(), 0.0
        for _ in range(steps):
            u, t = burgers(u, t)
        return {"u": u, "t": t}

    def ours():
        return values_after(ha.Simulation(program, start, 0.0), steps)

    np.testing.assert_allclose(ours()["t"], by_numpy()["t"])
    seconds = side_by_side({"hpcarrays": ours, "NumPy": by_numpy}, 5)
    header(f"Burgers with a CFL step, 64², {steps:,} steps", "µs a step")
    for name, taken in seconds.items():
        row(name, f"{taken / steps * 1e6:.1f}")


def in_new_process(function, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def first_step_seconds(script):
    example = runpy.run_path(str(script))
    (program,) = (value for value in example.values() if isinstance(value, ha.Program))
    arguments = example["start"]()
    with tempfile.TemporaryDirectory() as os.environ["HPCARRAYS_CACHE"]:
        began = time.perf_counter()
        ha.Simulation(program, *arguments).run_to(1, progress=False)
        return time.perf_counter() - began


def compiling():
    header("example", "seconds to its first step, with an empty cache")
    for script in sorted(EXAMPLES.glob("*.py")):
        row(f"`{script.name}`", f"{in_new_process(first_step_seconds, script):.1f}")


def peak_over_arguments():
    case = CASES["fdtd"]
    program = ha.program(case.step)
    values_after(ha.Simulation(program, *case.arguments(32)), 1)
    arguments = case.arguments(case.size)
    before = psutil.Process().memory_info().rss
    values_after(ha.Simulation(program, *arguments), case.steps)
    return (peak() - before) / sum(array.nbytes for array in arguments)


def memory():
    header("case", "peak memory that a run and its values add, over the arguments' size")
    row(CASES["fdtd"].title, f"{in_new_process(peak_over_arguments):.2f}")


def started(blocks):
    """FDTD with the case's grid for each block, compiled and where it will run."""
    case = CASES["fdtd"]
    *fields, source = case.arguments(case.size)
    fields = [np.tile(field, (blocks, 1)) for field in fields]
    program = ha.program(case.step)
    simulation = ha.Simulation(program, *fields, np.tile(source, 10), chunks=case.size)
    simulation.run_to(1, progress=False)
    return simulation


def advance(simulation, steps):
    simulation.run_to(simulation.step + steps, progress=False)


def alone(steps):
    """A run within one worker's process, which knows of no other."""
    worker = get_worker()
    with dask.config.set(scheduler="threads", num_workers=1):
        if not hasattr(worker, "simulation"):
            worker.simulation = started(1)
        advance(worker.simulation, steps)


def workers(steps=400):
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:

        def apart(steps):
            each = client.nthreads()
            client.gather([client.submit(alone, steps, workers=[w], pure=False) for w in each])

        apart(0)
        runs = {
            "two independent runs": functools.partial(apart, steps),
            "one run on two workers": functools.partial(advance, started(2), steps),
        }
        seconds = side_by_side(runs, REPEATS)
    header(f"FDTD, {CASES['fdtd'].size}² a worker, {steps} steps", "seconds", "of two independent")
    for name, taken in seconds.items():
        row(name, f"{taken:.3g}", f"{seconds['two independent runs'] / taken:.0%}")


def main():
    others = {each.__name__: each for each in (small, compiling, memory, workers)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help=", ".join([*CASES, *others]))
    parser.add_argument("--size", type=int, help="in place of each case's own")
    parser.add_argument("--peers", nargs="*", choices=list(PEERS), default=list(PEERS))
    options = parser.parse_args()
    names = options.names or [*CASES, *others]
    if unknown := set(names) - {*CASES, *others}:
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    if cases := [name for name in names if name in CASES]:
        header("seconds", "hpcarrays", "of that, steps", *options.peers, "against the fastest")
        for name in cases:
            compare(name, options.size, options.peers)
    for name in names:
        if name in others:
            others[name]()


if __name__ == "__main__":
    main()
