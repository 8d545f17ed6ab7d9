"""−∇²u = f on the unit square or cube, zero on its sides, in PETSc and in PyAMG.

Neither's time includes assembling the matrix. PETSc runs this file under mpiexec, in an
environment of its own, and answers one line for each that it is sent.
"""

import functools
import json
import os
import shlex
import subprocess
import sys
import time

import numpy as np

RTOL = 1e-8
_MULTIGRID = "-pc_type mg -pc_mg_levels {levels} -mg_coarse_pc_type redundant "
_CHEBYSHEV = (
    "-mg_levels_ksp_type chebyshev -mg_levels_pc_type jacobi "
    "-mg_levels_ksp_chebyshev_eigenvalues {low},2 -mg_levels_ksp_max_it {sweeps}"
)
_SOR = "-mg_levels_ksp_type richardson -mg_levels_pc_type sor -mg_levels_ksp_max_it 1"
_HYPRE = "-pc_type hypre "
_LIGHT = (
    "-pc_hypre_boomeramg_coarsen_type HMIS -pc_hypre_boomeramg_interp_type ext+i "
    "-pc_hypre_boomeramg_P_max 4 -pc_hypre_boomeramg_agg_nl {aggressive} "
    "-pc_hypre_boomeramg_relax_type_down SOR/Jacobi "
    "-pc_hypre_boomeramg_relax_type_up backward-SOR/Jacobi -pc_hypre_boomeramg_no_CF"
)


def source(side, ndim):
    """Every frequency is in it."""
    return 1 + np.random.default_rng(0).standard_normal((side,) * ndim)


def petsc_options(side, ndim):
    """The settings to choose the quickest from: Galerkin and rediscretised multigrid, and hypre."""
    multigrid = _MULTIGRID.format(levels=(side - 1).bit_length() - 3)
    smoothers = [_SOR, *(_CHEBYSHEV.format(low=0.8 / ndim, sweeps=n) for n in (1, 2))]
    return [
        *(f"{multigrid} {kind} {s}" for kind in ("-pc_mg_galerkin", "") for s in smoothers),
        *[_HYPRE] * (ndim == 2),
        *(_HYPRE + _LIGHT.format(aggressive=n) for n in (0, 1)),
    ]


class Petsc:
    """The variable PETSC_PYTHON holds the words that start Python on PETSc's ranks."""

    def __init__(self, side, ndim):
        words = [*shlex.split(os.environ["PETSC_PYTHON"]), __file__, str(side), str(ndim)]
        self._process = subprocess.Popen(
            words,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        )
        self._answer()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.communicate("null\n")

    def solve(self, options, iterations=None):
        """Seconds of set-up and solve, iterations, the true residual and the norm of u."""
        print(json.dumps([options, iterations]), file=self._process.stdin, flush=True)
        return self._answer()

    def _answer(self):
        line = self._process.stdout.readline()
        if not line.startswith("{"):
            raise RuntimeError(f"PETSc failed: {line}")
        return json.loads(line)


def laplacian(side, ndim, first=0, last=None):
    """Those rows of h² × −∇², as CSR. A node on a side has only its diagonal."""
    rows = np.arange(first, side**ndim if last is None else last, dtype=np.int32)
    places = np.unravel_index(rows, (side,) * ndim)
    inside = functools.reduce(np.logical_and, [(p > 0) & (p < side - 1) for p in places])
    strides = side ** np.arange(ndim)[::-1]
    offsets = np.array([*-strides, 0, *strides[::-1]], np.int32)
    kept = np.stack(
        [
            *(inside & (p > 1) for p in places),
            np.ones_like(inside),
            *(inside & (p < side - 2) for p in places[::-1]),
        ],
        axis=1,
    )
    values = np.broadcast_to(np.where(offsets, -1.0, 2 * ndim), kept.shape)[kept]
    starts = np.append(0, np.cumsum(kept.sum(1))).astype(np.int32)
    return (starts, (rows[:, None] + offsets)[kept], values), inside


class PyAmg:
    def __init__(self, side, ndim):
        import pyamg

        self._matrix = pyamg.gallery.poisson((side - 2,) * ndim, format="csr")
        self._b = source(side, ndim)[(slice(1, -1),) * ndim].ravel() / (side - 1) ** 2
        sweeps = {
            "presmoother": ("gauss_seidel", {"sweep": "forward"}),
            "postsmoother": ("gauss_seidel", {"sweep": "backward"}),
        }
        self.options = {
            "Ruge-Stüben": functools.partial(pyamg.ruge_stuben_solver, **sweeps),
            "smoothed aggregation": functools.partial(
                pyamg.smoothed_aggregation_solver,
                smooth=("jacobi", {"weighting": "local"}),
                improve_candidates=None,
                **sweeps,
            ),
        }

    def solve(self, option):
        history, began = [], time.perf_counter()
        levels = self.options[option](self._matrix)
        u = levels.solve(self._b, tol=RTOL, accel="cg", residuals=history)
        seconds = time.perf_counter() - began
        residual = np.linalg.norm(self._b - self._matrix @ u) / np.linalg.norm(self._b)
        return _report(seconds, len(history) - 1, residual, np.linalg.norm(u))


def _report(seconds, iterations, residual, norm):
    return {"seconds": seconds, "iterations": iterations, "residual": residual, "norm": norm}


def _serve(side, ndim):
    from mpi4py import MPI
    from petsc4py import PETSc

    world = MPI.COMM_WORLD
    # Slabs across the slowest axis, so that PETSc numbers the nodes as NumPy does.
    grid = PETSc.DMDA().create(
        sizes=(side,) * ndim,
        proc_sizes=(*[1] * (ndim - 1), world.size),
        stencil_width=1,
        stencil_type="star",
    )

    def assemble(level):
        """Scaled as finite volumes are, which suits PETSc's restriction."""
        nodes = level.getSizes()[0]
        first, last = level.createGlobalVec().getOwnershipRange()
        (starts, columns, values), inside = laplacian(nodes, ndim, first, last)
        sizes = (last - first, nodes**ndim)
        scaled = values / (nodes - 1) ** (ndim - 2)
        return PETSc.Mat().createAIJ((sizes, sizes), csr=(starts, columns, scaled)), inside

    grids = [grid]
    while grids[0].getSizes()[0] > 9:
        grids.insert(0, grids[0].coarsen())
    *coarse, (matrix, inside) = map(assemble, grids)
    u, b = matrix.createVecs()
    b.array = (
        inside * source(side, ndim).ravel()[slice(*b.getOwnershipRange())] / (side - 1) ** ndim
    )

    def solve(options, iterations):
        database = PETSc.Options()
        for key in database.getAll():
            database.delValue(key)
        norm = "natural" if iterations else "unpreconditioned"
        database.insertString(f"-ksp_type cg -ksp_norm_type {norm} {options}")
        world.Barrier()
        began = time.perf_counter()
        ksp = PETSc.KSP().create()
        ksp.setOperators(matrix)
        ksp.setTolerances(rtol=RTOL, max_it=iterations or 200)
        ksp.setFromOptions()
        if (pc := ksp.getPC()).getType() == "mg":
            levels = grids[-pc.getMGLevels() :]
            for level in range(1, len(levels)):
                pc.setMGInterpolation(
                    level, levels[level - 1].createInterpolation(levels[level])[0]
                )
                if "galerkin" not in options:
                    pc.getMGSmoother(level - 1).setOperators(coarse[level - len(levels)][0])
        ksp.solve(b, u)
        world.Barrier()
        seconds, count = time.perf_counter() - began, ksp.getIterationNumber()
        ksp.destroy()
        return _report(seconds, count, (b - matrix @ u).norm() / b.norm(), u.norm())

    answer = {}
    while True:
        if world.rank == 0:
            print(json.dumps(answer), flush=True)
        request = json.loads(sys.stdin.readline() or "null") if world.rank == 0 else None
        # A rank that waited inside MPI would spin, and slow whoever is timed meanwhile.
        arrived = world.Ibarrier()
        while not arrived.Test():
            time.sleep(0.02)
        if not (request := world.bcast(request)):
            return
        answer = solve(*request)


if __name__ == "__main__":
    _serve(*map(int, sys.argv[1:]))
