"""Windowed-sinc interpolation, in space and in time."""

from __future__ import annotations

from typing import Any

import numpy as np

_KAISER = {4: 6.31, 8: 10.0}
"""By half-width. The first is from Hicks (2002), for four or more cells in a wavelength."""

_ON_A_NODE = 1e-9

RESAMPLING_REACH = 8


def sinc_weights(places: Any, half: int) -> tuple[Any, Any]:
    """The node at or before each place, and the weights from `half` − 1 before it to `half` after.

    >>> sinc_weights(np.array([2.0]), 4)
    (array([2]), array([[0., 0., 0., 1., 0., 0., 0., 0.]]))
    """
    nearest = np.rint(places)
    places = np.where(abs(places - nearest) < _ON_A_NODE, nearest, places)
    nodes = np.floor(places)
    away = np.arange(1 - half, half + 1) - (places - nodes)[..., None]
    window = np.i0(_KAISER[half] * np.sqrt(1 - (away / half) ** 2)) / np.i0(_KAISER[half])
    weights = np.where(away == np.rint(away), away == 0, np.sinc(away) * window)
    return nodes.astype(np.int64), weights


def resample(values: Any, places: Any) -> Any:
    """`values` at fractional places along their first axis. They are zero beyond their ends."""
    from scipy.sparse import csr_array

    nodes, weights = sinc_weights(places, RESAMPLING_REACH)
    taps = nodes[:, None] + np.arange(1 - RESAMPLING_REACH, RESAMPLING_REACH + 1)
    used = np.nonzero(weights * ((taps >= 0) & (taps < len(values))))
    shape = len(places), len(values)
    return csr_array((weights[used].astype(values.dtype), (used[0], taps[used])), shape) @ values
