"""Stencils through `iterate(...).compute()`, beside Devito, pystencils, Numba and Dask."""

import functools

import dask.array as da
import numpy as np
from hpcarrays.solvers.catalog.stencils import BENCHMARK_FRAMES, STENCILS
from limits import Demand, stencil_operations
from peers import Dask, Devito, Numba, Pystencils
from timing import Comparison, side_by_side

import hpcarrays as ha

SHAPES = {1: (2**26,), 2: (8192,) * 2, 3: (384,) * 3}
REPEATS = 5
# No peer blocks in time, so none's rate depends on the steps that it is timed over.
PEER_STEPS = {Devito: 64, Pystencils: 32, Numba: 32, Dask: 4}


@ha.stencil
def fourth_order(u):
    """Not in the catalog: a step of the heat equation, with fourth-order differences."""
    near = u[-1, 0] + u[1, 0] + u[0, -1] + u[0, 1]
    far = u[-2, 0] + u[2, 0] + u[0, -2] + u[0, 2]
    return u[0, 0] + 0.01 * (16 * near - far - 60 * u[0, 0])


@ha.stencil
def varying(u, k):
    return u[0, 0] + 0.2 * k[0, 0] * (u[1, 0] + u[-1, 0] + u[0, 1] + u[0, -1] - 4 * u[0, 0])


def compare(title, stencil, frame, steps=256, dtype="float32", chunks=None):
    shape, rng = SHAPES[len(stencil.reach)], np.random.default_rng(0)
    fields = [rng.random(shape, dtype) for _ in range(1 + (stencil is varying))]

    def ours(steps=steps):
        given = [da.from_array(field, chunks) if chunks else field for field in fields]
        return ha.iterate(stencil, *given, steps=steps, boundary=ha.Fixed(frame)).compute()

    def scaled(peer):
        return peer.run(PEER_STEPS[type(peer)]) * steps / PEER_STEPS[type(peer)]

    contenders = {"hpcarrays": ours}
    for kind, count in PEER_STEPS.items():
        peer = kind(stencil, fields, frame)
        peer.run(count)
        np.testing.assert_allclose(peer.result(count), ours(count), rtol=5e-5)
        contenders[peer.name] = functools.partial(scaled, peer)
    cells, moved = fields[0].size * steps, fields[0].nbytes * (len(fields) + 1)
    size = f"{shape[0]}{'²³'[len(shape) - 2]}" if len(shape) > 1 else "2²⁶"
    return Comparison(
        f"{title}, {size}, {steps} steps",
        side_by_side(contenders, REPEATS),
        Demand(cells * stencil_operations(stencil, fields), moved),
        cells,
    )


def from_catalog(name, more="", **options):
    stencil = STENCILS[name]
    title, frame = f"`{name}`{more}", BENCHMARK_FRAMES[stencil]
    return compare(title, stencil, frame, 512 if name == "2d4" else 256, **options)


def fourth():
    return compare("fourth-order heat", fourth_order, 2)


def coefficient():
    return compare("heat with a varying k", varying, 1)
