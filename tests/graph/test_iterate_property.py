"""Random stencils agree with plain NumPy, and give the same bits however the work is cut."""

import os

import dask
import numpy as np
import oracle
import pytest
import samples

import hpcarrays as ha
from hpcarrays.graph.workers import Workers

DTYPES = ["float32", "float64", "int32", "float32", "uint8", "float64", "int64", "int16"]
LARGEST = {1: 300, 2: 70, 3: 22}


def compute(*args, **options):
    results = ha.iterate(*args, **options)
    return dask.compute(*(results if isinstance(results, tuple) else [results]))


def pretend_workers(monkeypatch, rng):
    """Give blocks random homes, so that borders and halos go as they do on a cluster."""

    def homes(self, array, partition, costs, resident):
        return {index: f"worker-{rng.integers(3)}" for index in partition}

    monkeypatch.setattr(Workers, "homes", homes)


@pytest.mark.parametrize("seed", range(int(os.environ.get("HPCARRAYS_SEEDS", 24))))
def test_random_stencil(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    ndim, dtype = seed % 3 + 1, np.dtype(DTYPES[seed % len(DTYPES)])
    function, count, updated = samples.stencil(rng, ndim, integer=dtype.kind != "f")
    stencil = ha.stencil(function)
    scalar = 0.99 if dtype.kind == "f" else 5
    for case in range(5):
        batch = int(rng.choice([0, 0, 1, 2]))
        axes = [int(axis) for axis in rng.permutation(ndim + batch)[:ndim]]
        axes = axes if case == 4 else sorted(axes)
        largest = LARGEST[ndim] if case % 2 else 9
        shape = [int(rng.integers(1, largest if a in axes else 4)) for a in range(ndim + batch)]
        shapes = [shape] * updated + [[n if rng.random() < 0.7 else 1 for n in shape]] * 2
        fields = [(4 * rng.random(s)).astype(dtype, order="CF"[case == 2]) for s in shapes[:count]]
        steps = int(rng.integers(1, 12))
        rules = samples.stencil_rules(rng, stencil.reach, updated)
        boundary = [dict(zip(axes, pairs, strict=True)) for pairs in rules]
        everywhere = [[b.get(a, ("fixed",) * 2) for a in range(len(shape))] for b in boundary]
        expected = oracle.run(function, fields, [scalar], stencil.reach, everywhere, steps, axes)

        for backend in ("numpy", "cpu"):
            args = stencil, *fields, scalar
            options = {"steps": steps, "boundary": boundary, "dims": axes, "backend": backend}
            whole = compute(*args, **options)
            for got, wanted in zip(whole, expected, strict=True):
                assert got.dtype == dtype
                rtol = 40 * np.finfo(dtype).eps if dtype.kind == "f" else 0
                np.testing.assert_allclose(got, wanted, rtol=rtol)
            for on_cluster in (False, True):
                depth = {"hpcarrays.steps-per-exchange": int(rng.integers(2, 9))}
                chunks = samples.chunks(
                    rng, shape, most=4 if len(shape) < 3 else 3 - len(shape) // 4
                )
                with dask.config.set(depth), monkeypatch.context() as patch:
                    if on_cluster:
                        pretend_workers(patch, rng)
                    cut = compute(*args, **options, chunks=chunks)
                assert [part.tobytes() for part in cut] == [part.tobytes() for part in whole]
