"""The Poisson solver in float64, beside PETSc and PyAMG on the same cores.

python benchmarks/poisson.py [published] [iteration] [growth] [memory]

`compare.py` runs `compare`. PETSc takes part if PETSC_PYTHON holds the words that start Python with
petsc4py on as many ranks as there are cores. For example:

micromamba create -y -p petsc -c conda-forge python=3.12 petsc4py mpi4py mpich 'petsc=*=real_*'
export PETSC_PYTHON="$PWD/petsc/bin/mpiexec -n 2 $PWD/petsc/bin/python"
"""

import contextlib
import functools
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import xarray as xr
from hpcarrays.solvers import poisson
from limits import Demand
from poisson_peers import RTOL, Petsc, PyAmg, petsc_options, source
from timing import Comparison, header, row, side_by_side

import hpcarrays as ha

POWERS = {2: "²", 3: "³"}


def labelled(values, length=1):
    nodes = np.linspace(0, length, len(values))
    return xr.DataArray(values, dict.fromkeys("zyx"[-values.ndim :], nodes))


def ours(f, **options):
    """All of `solve` is timed: checks, allocation, the set-up, the iterations and the labels."""
    began = time.perf_counter()
    result = poisson.solve(f, rtol=RTOL, progress=False, **options)
    seconds, u = time.perf_counter() - began, result["u"].values
    inside = (slice(1, -1),) * f.ndim
    curvature = sum(
        np.diff(u, 2, axis)[(*inside[:axis], slice(None), *inside[axis + 1 :])]
        for axis in range(f.ndim)
    )
    wrong = f.values[inside] + curvature * (len(u) - 1) ** 2
    return {
        "seconds": seconds,
        "iterations": result.attrs["iterations"],
        "residual": np.sqrt((wrong**2).sum() / (f.values[inside] ** 2).sum()),
        "norm": np.sqrt((u**2).sum()),
    }


def petsc_for(side, ndim):
    if "PETSC_PYTHON" in os.environ:
        return Petsc(side, ndim)
    print("\nPETSc is left out, as PETSC_PYTHON is not set.")
    return contextlib.nullcontext()


def published():
    header("reference case", "updates", "max(u − exact)", "min(u − exact)", "seconds")
    for intervals, updates in ((100, 185), (1000, 1417), (2000, 2829)):
        f = labelled(np.empty((intervals + 1,) * 2), 3)
        f, exact = (f.y**2 + f.x**2) / (1 + f.y * f.x) ** 2, np.log1p(f.y * f.x)
        options = {"preconditioner": None, "step_tol": 1e-4, "progress": False}
        began = time.perf_counter()
        result = poisson.solve(f, boundary=poisson.Dirichlet(exact), **options)
        seconds, error = time.perf_counter() - began, (result["u"] - exact).values
        assert result.attrs["iterations"] == updates, result.attrs
        if intervals > 100:  # That one compiles.
            row(
                f"N={intervals}",
                updates,
                f"{error.max():.12f}",
                f"{error.min():.12f}",
                f"{seconds:.2f}",
            )


def compare(side, ndim):
    """Each peer first tries all its methods and settings once, and then runs with the quickest."""
    f, amg = labelled(source(side, ndim)), PyAmg(side, ndim)
    with ha.trace() as trace:
        norm = ours(f)["norm"]
    events = trace.to_dataframe()

    def timed(solve, *settings):
        report = solve(*settings)
        assert report["residual"] < 1.05 * RTOL, (settings, report)
        assert abs(report["norm"] / norm - 1) < 1e-6, (settings, report, norm)
        return report["seconds"]

    def quickest(solve, options):
        return functools.partial(timed, solve, min(options, key=functools.partial(timed, solve)))

    with petsc_for(side, ndim) as petsc:
        contenders = {"hpcarrays": functools.partial(timed, ours, f)}
        if petsc:
            contenders["PETSc"] = quickest(petsc.solve, petsc_options(side, ndim))
        contenders["PyAMG"] = quickest(amg.solve, amg.options)
        seconds = side_by_side(contenders, 7, once="PyAMG")
    moved = events["bytes"][events["kind"] == "kernel"].sum()
    return Comparison(f"Poisson, {side}{POWERS[ndim]}", seconds, Demand(0, moved))


def iteration(count=100):
    """The time of `count` iterations, with the start and the end of a solve."""

    def plain(solver, f):
        began = time.perf_counter()
        try:
            solver.solve(f, maxiter=count, progress=False)
        except poisson.ConvergenceError as error:
            return {
                "seconds": time.perf_counter() - began,
                "residual": float(error.result["residual"][-1]),
            }

    for side, ndim in ((1025, 2), (129, 3)):
        f = labelled(source(side, ndim))
        tools = {"hpcarrays": functools.partial(plain, poisson.Solver(f, preconditioner=None), f)}
        with petsc_for(side, ndim) as petsc:
            if petsc:
                tools["PETSc"] = functools.partial(petsc.solve, "-pc_type none", count)
            residuals = [tool()["residual"] for tool in tools.values()]
            np.testing.assert_allclose(residuals, residuals[0], rtol=1e-4)
            seconds = side_by_side({n: lambda t=t: t()["seconds"] for n, t in tools.items()}, 3)
        header(f"a plain CG iteration, {side}{POWERS[ndim]}", "ms", "hpcarrays is")
        for name, taken in seconds.items():
            row(name, f"{1e3 * taken / count:.2f}", f"{taken / seconds['hpcarrays']:.1f}×")


def growth():
    header("ten times the cells", "seconds", "seconds", "times as long")
    for ndim, sides in ((2, (2049, 6480)), (3, (161, 347))):
        sources = {side: labelled(source(side, ndim)) for side in sides}
        runs = {
            side: functools.partial(poisson.solve, f, progress=False) for side, f in sources.items()
        }
        side_by_side(runs, 1)
        small, large = side_by_side(runs, 3).values()
        name = " to ".join(f"{side}{POWERS[ndim]}" for side in sides)
        row(name, f"{small:.2f}", f"{large:.2f}", f"{large / small:.1f}")


def peak(side, ndim, varying):
    """Run in a process of its own: the most bytes a node beyond the inputs, with the result."""

    def inputs(side):
        f = labelled(source(side, ndim))
        return f, f.copy(data=1 + abs(f.values) / 4) if varying else None

    f, k = inputs(65)
    poisson.solve(f, coefficient=k, progress=False)
    f, k = inputs(side)
    Path("/proc/self/clear_refs").write_text("5")  # The high-water mark starts anew.
    before = psutil.Process().memory_info().rss
    poisson.solve(f, coefficient=k, progress=False)
    highest = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    print((highest - before) / f.size)


def memory():
    header("nodes", "k", "bytes a node", "with f and k as given")
    for side, ndim in ((4097, 2), (257, 3)):
        for varying in (False, True):
            call = [
                sys.executable,
                "-c",
                f"import poisson; poisson.peak({side}, {ndim}, {varying})",
            ]
            used = float(subprocess.check_output(call, cwd=sys.path[0]))
            name = "varying" if varying else "constant"
            row(f"{side}{POWERS[ndim]}", name, f"{used:.0f}", f"{used + 8 + 8 * varying:.0f}")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("published", "iteration", "growth", "memory"):
        globals()[part]()
