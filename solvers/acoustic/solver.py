"""`Solver`: the settings of a survey, and the call that runs it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from hpcarrays.resident.storage.checkpoint import Checkpoint
from hpcarrays.resident.storage.snapshots import Snapshots

from .medium import parse_medium
from .plan import make_plan
from .settings import Settings, parse_settings
from .shots import Shot
from .survey import run_survey
from .wavelets import Ricker

if TYPE_CHECKING:
    import xarray as xr


class Solver:
    """Acoustic waves at constant density: (1/v²) ∂²p/∂t² − ∇²p = w(t) δ(x − source).

    Parameters
    ----------
    wavelet
        w, as `Ricker` or as a DataArray over `time` in seconds. A `Shot` may have its own.
    duration, sample
        The last time that is recorded, and the interval, in seconds. By default that is `dt`.
    dt
        The time step. By default, nine tenths of the longest stable one.
    order
        Of the differences in space: 2, 4, ... or 16.
    absorb
        The cells of absorbing layer that are added on each side of the model.
    free_surface
        Whether the pressure is zero at the least z, in place of a layer there.
    max_velocity
        Makes `dt` and the layers the same for all models that are no faster.
    dtype, backend
        "float32" or "float64", and a back end as in `iterate`.

    Examples
    --------
    >>> import numpy as np, xarray as xr
    >>> metres = np.arange(0.0, 400.0, 10.0)
    >>> vp = xr.DataArray(np.full((40, 40), 2000.0), coords={"z": metres, "x": metres})
    >>> shot = Shot(source={"x": 100, "z": 20}, receivers={"x": [200, 300], "z": 20})
    >>> Solver(Ricker(10.0), duration=0.4, sample=0.004).forward(vp, [shot])["pressure"].shape
    (1, 2, 101)
    """

    def __init__(
        self,
        wavelet: Ricker | xr.DataArray | None = Ricker(10.0),  # noqa: B008
        duration: float = 1.0,
        sample: float | None = None,
        dt: float | None = None,
        order: int = 8,
        absorb: int = 12,
        free_surface: bool = False,
        max_velocity: float | None = None,
        dtype: Any = "float32",
        backend: str = "auto",
    ) -> None:
        self._settings = parse_settings(
            wavelet, duration, sample, dt, order, absorb, free_surface, max_velocity, dtype, backend
        )

    def forward(
        self,
        vp: xr.DataArray,
        shots: Shot | Iterable[Shot],
        *,
        checkpoint: Checkpoint | None = None,
        snapshots: Snapshots | None = None,
        chunks: Any = None,
        progress: bool | None = None,
    ) -> xr.Dataset:
        """Run the shots now, through a model over two or three of x, y and z.

        Parameters
        ----------
        checkpoint
            It keeps each finished shot, and a running one at each multiple of its `every` steps.
            Calling again goes on from there.
        snapshots
            A Zarr store that gets each shot's pressure on the model, every so many steps.
        chunks
            Blocks of the model that share each shot. By default, workers get whole shots if there
            are enough and the model fits. The bits are the same either way.
        progress
            Whether to show a bar. By default, only in a terminal or a notebook.

        Returns
        -------
        `pressure` by shot, receiver and time, with the coordinates `source_x`, `receiver_x` and so
        on. Shorter gathers are padded with zeros, and `live` marks the real traces.

        Raises
        ------
        Interrupted
            After SIGTERM or SIGUSR1, once the checkpoint is written.
        """
        plan = make_plan(self._settings, parse_medium(vp), shots, chunks)
        return run_survey(plan, checkpoint, snapshots, progress)[0]


def settings_of(solver: Solver) -> Settings:
    return solver._settings
