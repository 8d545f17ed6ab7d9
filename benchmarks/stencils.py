"""The seven benchmark stencils through `iterate(...).compute()`, beside Devito and Dask.

python benchmarks/stencils.py [NAME ...]
"""

import sys

import dask.array as da
import numpy as np
from hpcarrays.solvers.catalog.stencils import BENCHMARK_FRAMES, STENCILS
from peers import Devito, dask_loop, numpy_step
from timing import header, row, side_by_side

import hpcarrays as ha

NAMES = ["2d4", "1d2", "1d4", "2d9", "2d9-wide", "2d5-asym", "3d27"]
SHAPES = {1: (2**26,), 2: (8192,) * 2, 3: (384,) * 3}
REPEATS = 5
DASK_STEPS = 16  # Its rate does not depend on the count, and 512 steps would take minutes.


def measure(name):
    stencil, frame = STENCILS[name], BENCHMARK_FRAMES[STENCILS[name]]
    start = np.random.default_rng(0).random(SHAPES[len(stencil.reach)], dtype=np.float32)
    steps = 512 if name == "2d4" else 256

    def ours(array=start, steps=steps):
        return ha.iterate(stencil, array, steps=steps, boundary=ha.Fixed(frame)).compute()

    devito = Devito(stencil, start, frame)
    devito.run(20)
    np.testing.assert_allclose(ours(steps=20), devito.result(20), rtol=2e-5)
    contenders = {"hpcarrays": ours, "Devito": lambda: devito.run(steps)}

    if name == "2d4":
        chunked, step = da.from_array(start, chunks=2048), numpy_step(stencil, frame)
        np.testing.assert_array_equal(ours(chunked), ours())
        np.testing.assert_allclose(dask_loop(step, chunked, 1, 2), ours(steps=2), rtol=1e-6)
        contenders["4×4"] = lambda: ours(chunked)
        contenders["Dask"] = lambda: dask_loop(step, chunked, 1, DASK_STEPS).compute()

    rates = {
        who: start.size * (DASK_STEPS if who == "Dask" else steps) / seconds / 1e9
        for who, seconds in side_by_side(contenders, REPEATS).items()
    }
    size = "×".join(map(str, start.shape))
    for label, mine, peer in [
        (f"`{name}`", "hpcarrays", "Devito"),
        (f"`{name}`", "hpcarrays", "Dask"),
        (f"`{name}` in 4×4 chunks", "4×4", "hpcarrays"),
    ]:
        if mine in rates and peer in rates:
            figures = f"{rates[mine]:.1f}", peer, f"{rates[peer]:.2f}"
            row(label, size, steps, *figures, f"{rates[mine] / rates[peer]:.2f}×")


if __name__ == "__main__":
    header("stencil", "grid", "steps", "GCell/s", "peer", "its GCell/s", "ratio")
    for name in sys.argv[1:] or NAMES:
        measure(name)
