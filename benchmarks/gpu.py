"""Stencils and solvers on a GPU, against the card's copy bandwidth, CuPy slicing and Numba CUDA.

python benchmarks/gpu.py
"""

import contextlib
import functools
import importlib.util

import cupy
import numpy as np
from hpcarrays.solvers import acoustic, poisson
from hpcarrays.solvers.catalog import STENCILS
from peers import numpy_step
from timing import header, row, side_by_side

import hpcarrays as ha

CASES = {"2d4": ((30000, 30000), 2.0), "3d27": ((950, 950, 950), 0.85)}
STEPS, PEER_STEPS, REPEATS = 1000, 10, 3
OURS = ("`iterate`", "`Simulation`")


def waited(run):
    def wait():
        run()
        cupy.cuda.Device().synchronize()

    return wait


def numba_step(name):
    from numba import cuda, float32

    @cuda.jit
    def jacobi(u, new):
        x, y = cuda.grid(2)
        if 0 < y < u.shape[0] - 1 and 0 < x < u.shape[1] - 1:
            new[y, x] = (u[y - 1, x] + u[y + 1, x] + u[y, x - 1] + u[y, x + 1]) * float32(0.25)

    @cuda.jit
    def box(u, new):
        x, y, z = cuda.grid(3)
        if 0 < z < u.shape[0] - 1 and 0 < y < u.shape[1] - 1 and 0 < x < u.shape[2] - 1:
            total = float32(0)
            for i in range(-1, 2):
                for j in range(-1, 2):
                    for k in range(-1, 2):
                        total += u[z + i, y + j, x + k]
            new[z, y, x] = total * float32(1 / 27)

    kernel, threads = (jacobi, (128, 2)) if name == "2d4" else (box, (64, 2, 2))

    def run(u, spare, steps):
        groups = tuple(-(-n // t) for n, t in zip(u.shape[::-1], threads, strict=True))
        arrays = [cuda.as_cuda_array(u), cuda.as_cuda_array(spare)]
        for step in range(steps):
            kernel[groups, threads](arrays[step % 2], arrays[1 - step % 2])
        return (u, spare)[steps % 2]

    return run


def measure(name, shape, target):
    stencil = STENCILS[name]
    u = cupy.random.default_rng(0).random(shape, dtype=cupy.float32)
    old, spare, step = u.copy(), u.copy(), numpy_step(stencil, 1)

    def ours(steps=STEPS):
        return ha.iterate(stencil, u, steps=steps).compute()

    def resident(steps=STEPS):
        return ha.Simulation(stencil, u).run_to(steps, progress=False)["u"].data.compute()

    def sliced():
        return functools.reduce(lambda array, _: step(array), range(PEER_STEPS), u)

    def copies():
        for _ in range(PEER_STEPS):
            spare.data.copy_from_device_async(u.data, u.nbytes)

    expected = sliced()
    assert float(abs(ours(PEER_STEPS) - expected).max()) < 1e-5
    ours()  # The search over launch shapes, like compilation, is left out.
    runs = {"a copy, as one step": copies, "`iterate`": ours, "CuPy slicing": sliced}
    if importlib.util.find_spec("xarray"):
        assert float(abs(resident(PEER_STEPS) - expected).max()) < 1e-5
        resident()
        runs["`Simulation`"] = resident
    else:
        row(f"`{name}`", "`Simulation`", "skipped: xarray is not installed", "", "")
    if importlib.util.find_spec("numba"):
        numba = numba_step(name)
        assert float(abs(numba(old, spare, PEER_STEPS) - expected).max()) < 1e-5
        runs["Numba CUDA"] = lambda: numba(old, spare, PEER_STEPS)
    else:
        row(f"`{name}`", "Numba CUDA", "skipped: numba is not installed", "", "")
    del expected

    seconds = side_by_side({who: waited(run) for who, run in runs.items()}, REPEATS)
    rates = {
        who: u.size * (STEPS if who in OURS else PEER_STEPS) / t / 1e9 for who, t in seconds.items()
    }
    for who, rate in rates.items():
        ratio = f"{rate / rates['a copy, as one step']:.2f}×"
        row(f"`{name}`", who, f"{rate:.0f}", ratio, f"{target}×" * (who in OURS))


def measure_wave(side=488, steps=1000, backend="cuda"):
    """A whole shot of order 8, with the default layers. A step moves 16 bytes a cell at least."""
    if missing := [name for name in ("xarray", "scipy") if not importlib.util.find_spec(name)]:
        row("a wave shot", "`forward`", f"skipped: {missing[0]} is not installed", "", "")
        return
    import xarray as xr

    metres, dt, cells = np.arange(side) * 10.0, 0.002, (side + 24) ** 3
    vp = xr.DataArray(np.full((side,) * 3, 2000, np.float32), dict.fromkeys("zyx", metres))
    source = dict.fromkeys("zyx", metres[side // 2])
    shot = acoustic.Shot(source, source | {"x": metres})
    solver = acoustic.Solver(duration=(steps - 1) * dt, dt=dt, backend=backend)
    field, spare = cupy.zeros(cells, cupy.float32), cupy.zeros(cells, cupy.float32)

    def forward():
        return solver.forward(vp, shot, progress=False)["pressure"][0]

    def copies():
        for _ in range(2 * PEER_STEPS):
            spare.data.copy_from_device_async(field.data, field.nbytes)

    trace = forward()[side // 2 + 20]
    exact = acoustic.Ricker(10.0)(trace["time"].values - 0.1) / (4 * np.pi * 200)
    assert np.linalg.norm(trace - exact) < 0.025 * np.linalg.norm(exact)
    seconds = side_by_side({"copies": waited(copies), "ours": waited(forward)}, REPEATS)
    bound, rate = cells * PEER_STEPS / seconds["copies"], cells * steps / seconds["ours"]
    row("a wave shot", "two copies, as one step", f"{bound / 1e9:.0f}", "1.00×", "")
    row("a wave shot", "`forward`", f"{rate / 1e9:.0f}", f"{rate / bound:.2f}×", "")


def measure_poisson(side=8193, count=500, backend="cuda"):
    """In float64. A plain iteration reads and writes three vectors."""
    if not importlib.util.find_spec("xarray"):
        row("Poisson", "`solve`", "skipped: xarray is not installed", "", "")
        return
    import xarray as xr

    nodes = np.linspace(0, 1, side)
    exact = xr.DataArray(np.outer(*[nodes * (1 - nodes)] * 2), dict.fromkeys("yx", nodes))
    f = 2 * (exact.y * (1 - exact.y) + exact.x * (1 - exact.x))
    solvers = [poisson.Solver(f, preconditioner=p, backend=backend) for p in ("multigrid", None)]
    field, spare = cupy.zeros(f.size), cupy.zeros(f.size)

    def copies():
        for _ in range(3 * PEER_STEPS):
            spare.data.copy_from_device_async(field.data, field.nbytes)

    def whole():
        return solvers[0].solve(f, rtol=1e-7, progress=False)

    def plain():
        with contextlib.suppress(poisson.ConvergenceError):
            solvers[1].solve(f, maxiter=count, progress=False)

    assert abs(whole()["u"] - exact).max() < 1e-7
    plain()
    seconds = side_by_side({run: waited(run) for run in (copies, plain, whole)}, REPEATS)
    bound, rate = f.size * PEER_STEPS / seconds[copies], f.size * count / seconds[plain]
    row("Poisson", "three copies, as one iteration", f"{bound / 1e9:.0f}", "1.00×", "")
    row("Poisson", "plain CG", f"{rate / 1e9:.0f}", f"{rate / bound:.2f}×", "")
    row("Poisson", "a whole solve by multigrid", f"{f.size / seconds[whole] / 1e9:.2f}", "", "")


if __name__ == "__main__":
    header("stencil", "how", "GCell/s", "of the one-step bound", "aim")
    for name, case in CASES.items():
        measure(name, *case)
    cupy.get_default_memory_pool().free_all_blocks()
    measure_wave()
    measure_poisson()
