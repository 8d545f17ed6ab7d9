"""Peak memory: of `2d4` in memory, and of a run from Zarr to Zarr. Each has its own process.

python benchmarks/memory.py
"""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import dask.array as da
import numpy as np
import psutil
import zarr
from hpcarrays.solvers.catalog import STENCILS
from timing import header, row

import hpcarrays as ha
from hpcarrays.cli.main import main

SIZE = 8192
STORED, CHUNK, ALLOWED = (65536, 16384), 2048, 2 * 2**30


def peak():
    """The high-water mark of this process alone: `ru_maxrss` starts at the parent's."""
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024


def in_memory(steps, chunks):
    ha.iterate(STENCILS["2d4"], np.ones((9, 9), np.float32)).compute()
    before = psutil.Process().memory_info().rss
    u = np.random.default_rng(0).random((SIZE, SIZE), dtype=np.float32)
    ha.iterate(STENCILS["2d4"], u, steps=int(steps), chunks=int(chunks)).compute()
    print((peak() - before) / u.nbytes)


def streamed(how, source, target):
    resource.setrlimit(resource.RLIMIT_DATA, (ALLOWED, ALLOWED))
    if how == "`iterate`":
        ha.iterate(STENCILS["2d4"], da.from_zarr(source), steps=8).to_zarr(target)
    else:
        sys.argv[1:] = ["stencil", "2d4", "-n", "8", "-i", source, "-o", target]
        try:
            main()
        except SystemExit as end:
            if end.code:
                raise
    print(peak() / 2**30)


def apart(function, *args):
    command = [sys.executable, __file__, function.__name__, *map(str, args)]
    return float(
        subprocess.run(command, text=True, capture_output=True, check=True).stdout.split()[-1]
    )


def report():
    header("`2d4` on 8192²", "8 steps", "512 steps", "4096 steps")
    for name, chunks in (("one chunk", SIZE), ("4×4 chunks", SIZE // 4)):
        row(name, *(f"{apart(in_memory, steps, chunks):.2f}×" for steps in (8, 512, 4096)))

    header("Zarr to Zarr, 8 steps", "array, GiB", "allowed, GiB", "peak, GiB")
    for how in ("`iterate`", "`hpcarrays stencil`"):
        with tempfile.TemporaryDirectory() as folder:
            source, target = f"{folder}/in.zarr", f"{folder}/out.zarr"
            values = da.random.default_rng(0).integers(0, 2, STORED, chunks=CHUNK).astype("f4")
            values.to_zarr(source)
            used = apart(streamed, how, source, target)
            near = np.s_[CHUNK - 50 : CHUNK + 50, CHUNK - 50 : CHUNK + 50]
            expected = ha.iterate(STENCILS["2d4"], values[near], steps=8, backend="numpy")
            written = zarr.open(target, mode="r")
            written = written["u"] if isinstance(written, zarr.Group) else written
            np.testing.assert_allclose(written[near][8:-8, 8:-8], expected[8:-8, 8:-8], rtol=1e-6)
            row(how, values.nbytes // 2**30, ALLOWED // 2**30, f"{used:.2f}")


if __name__ == "__main__":
    name, *args = sys.argv[1:] or ["report"]
    globals()[name](*args)
