"""Windowed-sinc interpolation, in space and in time."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .quantities import Doubles, Reals

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_KAISER = {4: 6.31, 8: 10.0}
"""By half-width. The first is from Hicks (2002), for four or more cells in a wavelength."""

_ON_A_NODE = 1e-9

RESAMPLING_REACH = 8


def sinc_weights(places: Reals, half: int) -> tuple[NDArray[np.int64], Doubles]:
    """The node at or before each place, and the weights from `half` − 1 before it to `half` after.

    >>> sinc_weights(np.array([2.0]), 4)
    (array([2]), array([[0., 0., 0., 1., 0., 0., 0., 0.]]))
    """
    nearest = np.rint(places)
    places = np.where(abs(places - nearest) < _ON_A_NODE, nearest, places)
    nodes = np.floor(places)
    away = np.arange(1 - half, half + 1) - (places - nodes)[..., None]
    weights, between = (away == 0).astype(np.float64), places != nodes
    away, shape = away[between], _KAISER[half]
    weights[between] = np.sinc(away) * np.i0(shape * np.sqrt(1 - (away / half) ** 2)) / np.i0(shape)
    return nodes.astype(np.int64), weights


def resample(values: Reals, places: Reals) -> Reals:
    """`values` at fractional places along their first axis. They are zero beyond their ends."""
    found: Reals = _interpolation(places, len(values), values.dtype) @ values
    return found


def spread(values: Reals, places: Reals, size: int) -> Reals:
    """The transpose of `resample`: `values` at fractional places, shared among `size` nodes."""
    shared: Reals = _interpolation(places, size, values.dtype).T @ values
    return shared


def _interpolation(places: Reals, size: int, dtype: DTypeLike) -> csr_array:
    from scipy.sparse import csr_array

    near = np.flatnonzero((places > -RESAMPLING_REACH) & (places < size + RESAMPLING_REACH))
    nodes, weights = sinc_weights(places[near], RESAMPLING_REACH)
    taps = nodes[:, None] + np.arange(1 - RESAMPLING_REACH, RESAMPLING_REACH + 1)
    used = np.nonzero(weights * ((taps >= 0) & (taps < size)))
    entries = weights[used].astype(dtype), (near[used[0]], taps[used])
    return csr_array(entries, (len(places), size))
