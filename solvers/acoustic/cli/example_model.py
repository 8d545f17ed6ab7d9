"""The model that the command runs when it is given none."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import xarray as xr


def layered_model() -> xr.DataArray:
    """Water, a dipping layer, and a dome on a flat base: 1.6 × 0.8 × 1 km, in cells of 10 m."""
    import xarray as xr

    coords = {dim: np.arange(size) * 10.0 for dim, size in (("z", 101), ("y", 81), ("x", 161))}
    z, y, x = np.ix_(*coords.values())
    dome = 660 - 190 * np.exp(-((x - 950) ** 2 + (y - 400) ** 2) / 260**2)
    vp = np.full((z.size, y.size, x.size), 1500, np.float32)
    for top, velocity in ((200, 1850), (340 + 0.06 * x, 2250), (dome, 2800), (850, 3300)):
        # A side that is spread over a cell has no steps to scatter from.
        vp += (velocity - vp) * np.clip((z - top) / 10 + 0.5, 0, 1)
    return xr.DataArray(vp, coords, name="vp", attrs={"units": "m/s"})
