"""A velocity model as the solver needs it: checked, and on ascending axes in the order z, y, x."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import dask.array as da
import numpy as np
from dask.base import compute

from hpcarrays.errors import BadValueError
from hpcarrays.graph.arrays import require_graphs

from .quantities import even_step
from .units import in_si

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True)
class Medium:
    vp: xr.DataArray
    spacing: tuple[float, ...]
    slowest: float
    fastest: float
    given_dims: tuple[str, ...]

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(map(str, self.vp.dims))

    @functools.cached_property
    def extent(self) -> list[tuple[float, float]]:
        return [(float(self.vp[dim][0]), float(self.vp[dim][-1])) for dim in self.dims]


def parse_medium(model: Any) -> Medium:
    require_graphs()
    given = vp = in_si(model)
    if not 2 <= vp.ndim <= 3 or not set(vp.dims) <= set("xyz"):
        raise BadValueError(
            f"The model has the dimensions {vp.dims}. It needs two or three of x, y and z: rename "
            "them, and select one value along any other."
        )
    vp, spacing = vp.transpose(*(dim for dim in "zyx" if dim in vp.dims)), []
    for dim in vp.dims:
        if dim not in vp.coords:
            raise BadValueError(
                f"The model has no coordinate along {dim}, so its spacing is unknown. Assign one "
                "in metres, or give spacing= to open_model."
            )
        if vp.sizes[dim] == 1:
            raise BadValueError(f"The model has one node along {dim}. For 2-D, use isel({dim}=0).")
        step = even_step(vp[dim].to_numpy(), f"The model's {dim}")
        vp = vp.isel({dim: slice(None, None, -1)}) if step < 0 else vp
        spacing.append(abs(step))
    slowest, fastest = map(float, compute(vp.data.min(), vp.data.max()))
    if not 0 < slowest <= fastest < np.inf:
        raise _first_bad(given)
    return Medium(vp, tuple(spacing), slowest, fastest, tuple(map(str, given.dims)))


def _first_bad(vp: xr.DataArray) -> BadValueError:
    data = da.asarray(vp.data)
    bad = ~(np.isfinite(data) & (data > 0))
    count, index = int(bad.sum()), []
    for _ in vp.dims:
        index.append(int(bad.any(tuple(range(1, bad.ndim))).argmax()))
        bad = bad[index[-1]]
    place = ", ".join(f"{d} = {float(vp[d][i]):.10g}" for d, i in zip(vp.dims, index, strict=True))
    return BadValueError(
        f"The velocity is {float(data[tuple(index)]):g} at {place} (index {tuple(index)}), the "
        f"first of {count:,} nodes where it is not a positive number. Mend them, as with "
        "vp.where(vp > 0, 1500.0) for water."
    )
