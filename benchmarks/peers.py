"""The same stencils in other tools, each built from the stencil's own Python function."""

import itertools
import os
import time

import dask.array as da
import numpy as np


class _Cells:
    def __init__(self, read):
        self._read = read

    def __getitem__(self, offset):
        return self._read(offset if isinstance(offset, tuple) else (offset,))


class Devito:
    """On all cores, with the fastest of its loop structures and block sizes.

    Only `apply` is timed. Filling its arrays and reading the result back are left out.
    """

    def __init__(self, stencil, start, frame):
        os.environ["DEVITO_LANGUAGE"] = "openmp"
        import devito

        devito.configuration["log-level"] = "ERROR"
        grid = devito.Grid(shape=start.shape, dtype=start.dtype.type)
        self._start = start
        self._u = u = devito.TimeFunction(name="u", grid=grid, time_order=1, space_order=frame)
        t, axes = grid.stepping_dim, grid.dimensions
        cells = _Cells(lambda offset: u[(t, *(x + i for x, i in zip(axes, offset, strict=True)))])
        equation = devito.Eq(u.forward, stencil(cells))
        self._bounds = {f"{x.name}_m": frame for x in axes}
        self._bounds |= {
            f"{x.name}_M": n - 1 - frame for x, n in zip(axes, start.shape, strict=True)
        }

        trials = []
        for options in ({}, {"blockinner": True}, {"blockinner": True, "blockrelax": True}):
            operator = devito.Operator(equation, opt=("advanced", options))
            blocks = sorted(p.name for p in operator.parameters if p.name.endswith("blk0_size"))
            lengths = [
                (256, 2048, 65536) if name[0] == axes[-1].name else (8, 24, 96) for name in blocks
            ]
            for sizes in itertools.product(*lengths):
                sizes = [min(size, start.shape[0] - 2 * frame) for size in sizes]
                trials.append((operator, tuple(zip(blocks, sizes, strict=True))))
        self.reset()
        trials = sorted(dict.fromkeys(trials), key=lambda t: min(self._apply(*t, 3) for _ in "12"))
        self._best = min(trials[:4], key=lambda t: min(self._apply(*t, 12) for _ in "12"))

    def reset(self):
        self._u.data[0] = self._u.data[1] = self._start

    def run(self, steps):
        self.reset()
        return self._apply(*self._best, steps)

    def result(self, steps):
        return np.asarray(self._u.data[steps % 2])

    def _apply(self, operator, blocks, steps):
        start = time.perf_counter()
        operator.apply(time_m=0, time_M=steps - 1, **self._bounds, **dict(blocks))
        return time.perf_counter() - start


def numpy_step(stencil, depth):
    """One step by slicing. The outermost cells keep their values."""

    def step(block):
        def read(offset):
            spans = zip(offset, block.shape, strict=True)
            return block[tuple(slice(depth + i, n - depth + i) for i, n in spans)]

        new = block.copy()
        new[(slice(depth, -depth),) * block.ndim] = stencil(_Cells(read))
        return new

    return step


def dask_loop(step, array, depth, steps, boundary="none"):
    for _ in range(steps):
        array = da.map_overlap(step, array, depth=depth, boundary=boundary, dtype=array.dtype)
    return array
