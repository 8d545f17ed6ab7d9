"""The catalog's stencils.

The seven with numbers for names are those of the published comparison of Celerity with
Controller+Hitmap, and serve as benchmarks.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from types import MappingProxyType

import numpy as np

from hpcarrays import Stencil, stencil
from hpcarrays.extension.schemes import Symbol

_EDGES = ((-1, 0), (1, 0), (0, -1), (0, 1))
_CORNERS = ((-1, -1), (-1, 1), (1, -1), (1, 1))


@stencil
def mean_1d2(u: Symbol) -> object:
    """The mean of the two neighbours."""
    return (u[-1] + u[1]) / 2


@stencil
def mean_1d4(u: Symbol) -> object:
    """A weighted mean of two neighbours on each side."""
    return (0.5 * u[-2] + u[-1] + u[1] + 0.5 * u[2]) / 3


@stencil
def jacobi(u: Symbol) -> object:
    """The mean of the four edge neighbours."""
    return sum(u[cell] for cell in _EDGES) / 4


@stencil
def mean_2d9(u: Symbol) -> object:
    """A weighted mean of the eight neighbours."""
    return (4 * sum(u[cell] for cell in _EDGES) + sum(u[cell] for cell in _CORNERS)) / 20


@stencil
def mean_2d9_wide(u: Symbol) -> object:
    """A weighted mean of two neighbours each way along the axes."""
    return (4 * sum(u[cell] for cell in _EDGES) + sum(u[2 * i, 2 * j] for i, j in _EDGES)) / 20


@stencil
def mean_2d5_asym(u: Symbol) -> object:
    """A weighted mean of five cells, all of them before this one."""
    return (u[-2, 0] + 2 * u[-1, 0] + 0.5 * u[-1, -1] + 2 * u[0, -1] + u[0, -2]) / 6.5


@stencil
def mean_3d27(u: Symbol) -> object:
    """The mean of the 3×3×3 box."""
    return sum(u[cell] for cell in itertools.product((-1, 0, 1), repeat=3)) / 27


@stencil
def heat(u: Symbol, kappa: Symbol = 1.0, dt: Symbol | float = 0.2) -> object:  # type: ignore[assignment]
    """Heat diffusion on cells of size 1. It is stable while kappa * dt is at most 0.25."""
    return u[0, 0] + dt * kappa[0, 0] * (sum(u[cell] for cell in _EDGES) - 4 * u[0, 0])


@stencil
def life(alive: Symbol) -> object:
    """Conway's Game of Life, on cells that are 0 or 1."""
    neighbours = sum(alive[cell] for cell in _EDGES + _CORNERS)
    return (neighbours == 3) | ((neighbours == 2) & (alive[0, 0] == 1))


@stencil
def masked_diffusion(u: Symbol, rate: Symbol | float = 0.2) -> object:
    """Diffusion with NaN as land and no flux through the coast. The rate is at most 0.25."""
    gains = (u[cell] - u[0, 0] for cell in _EDGES)
    return u[0, 0] + rate * sum(np.where(np.isnan(gain), 0, gain) for gain in gains)


STENCILS: Mapping[str, Stencil] = MappingProxyType(
    {
        "1d2": mean_1d2,
        "1d4": mean_1d4,
        "2d4": jacobi,
        "2d9": mean_2d9,
        "2d9-wide": mean_2d9_wide,
        "2d5-asym": mean_2d5_asym,
        "3d27": mean_3d27,
        "heat": heat,
        "life": life,
        "masked-diffusion": masked_diffusion,
    }
)

BENCHMARK_FRAMES = {
    **dict.fromkeys((mean_1d2, jacobi, mean_2d9, mean_3d27), 1),
    **dict.fromkeys((mean_1d4, mean_2d9_wide, mean_2d5_asym), 2),
}
"""The width of the frame that the published runs hold fixed."""
