"""All that is decided, and refused, before a survey's first step."""

from __future__ import annotations

import dataclasses
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from dask.utils import format_bytes

from hpcarrays.backends.choice import check_backend
from hpcarrays.errors import BadValueError, TooLargeError
from hpcarrays.graph.workers import Workers
from hpcarrays.layout.partition import Partition
from hpcarrays.resident.blocks import parse_blocks

from .medium import Medium
from .scheme import Grid, longest_step
from .settings import Settings
from .shots import Shot, locate, parse_shots
from .sinc import RESAMPLING_REACH
from .wavelets import BANDWIDTH, Wavelet, loud_times, parse_wavelet

MOST_STEPS = 10_000_000

_OF_THE_LIMIT = 0.9
_FEWEST_CELLS = 4  # in the shortest wavelength
_SLIGHT = 1e-9
# For a receiver's coordinate: as given, in cells and as a label; and its weights in the making.
_PLACE_BYTES, _TAP_BYTES = 24, 384
_USER = 4  # the depth in the stack of the call to `forward`, from a check


class Firing(NamedTuple):
    """A shot, with its places in cells from the model's first node, by point and axis."""

    sources: Any
    receivers: Any
    wavelet: Wavelet


@dataclass(frozen=True)
class Plan:
    """A trace is recorded at each of `steps` steps, and then brought to `times`.

    `blocks` are those of the model that the user asked for.
    """

    medium: Medium
    grid: Grid
    shots: list[Shot]
    firings: list[Firing]
    sample: float
    samples: int
    steps: int
    blocks: Partition | None
    backend: str
    times: Any

    @property
    def highest_frequency(self) -> float:
        return BANDWIDTH * max(firing.wavelet.f for firing in self.firings)

    @property
    def cells_per_wavelength(self) -> float:
        return self.medium.slowest / self.highest_frequency / max(self.grid.spacing)

    @property
    def gather_shape(self) -> tuple[int, int, int]:
        return len(self.shots), max(len(firing.receivers) for firing in self.firings), self.samples

    def backend_on(self, workers: Workers) -> str:
        vp = self.medium.vp.data
        return check_backend(self.backend, [getattr(vp, "_meta", vp)], workers.have_gpus)

    def title(self, work: str, shots: Sequence[int]) -> str:
        """For the dashboard and traces, which count from 1."""
        numbers = f"{shots[0] + 1:,}" + f" to {shots[-1] + 1:,}" * (len(shots) > 1)
        return f"{work}, shot {numbers} of {len(self.shots):,}"


def make_plan(
    settings: Settings, medium: Medium, shots: Any, chunks: Any, times: Any = None
) -> Plan:
    """`times` are those of recorded data, which are read a shot at a time."""
    if times is not None:
        interval = float(times[-1] - times[0]) / (len(times) - 1)
        settings = dataclasses.replace(settings, duration=float(times[-1]), sample=interval)
    shots, grid = parse_shots(shots), _choose_grid(settings, medium)
    receivers = max(len(places) for shot in shots for places in shot.receivers.values())
    check_size(settings, medium, len(shots) if times is None else 1, receivers)
    firings = [_firing(shot, number, medium, settings) for number, shot in enumerate(shots)]
    blocks = _parse_blocks(chunks, medium)
    sample, samples, _ = _time_axis(settings, grid)
    times = np.arange(samples) * sample if times is None else times
    axis = sample, len(times), _steps_for(times / grid.dt)
    plan = Plan(medium, grid, shots, firings, *axis, blocks, settings.backend, times)
    _warn(plan)
    return plan


def check_size(settings: Settings, medium: Medium, shots: int, receivers: int) -> None:
    """It takes only counts, so that it can come before the places fill the memory."""
    from distributed.system import MEMORY_LIMIT

    _, samples, steps = _time_axis(settings, _choose_grid(settings, medium))
    traces = (shots * samples + steps) * np.dtype(settings.dtype).itemsize
    needed = receivers * (traces + (shots * _PLACE_BYTES + _TAP_BYTES) * len(medium.dims))
    if needed > MEMORY_LIMIT / 2:
        raise TooLargeError(
            f"{shots:,} gathers of {receivers:,} traces and {samples:,} samples need "
            f"{format_bytes(needed)}, over half of this machine's memory. Run fewer shots at a "
            "time, or give fewer receivers or a longer sample."
        )


def _time_axis(settings: Settings, grid: Grid) -> tuple[float, int, int]:
    """The interval, the samples, and the steps that those need."""
    sample = settings.sample or grid.dt
    if (count := settings.duration / min(sample, grid.dt)) > MOST_STEPS:
        raise BadValueError(
            f"{settings.duration:g} s at intervals of {min(sample, grid.dt):g} s are {count:.3g} "
            f"steps, past the limit of {MOST_STEPS:,}. Check that times are in seconds, and the "
            "model's spacing in metres."
        )
    samples = math.floor(settings.duration / sample + _SLIGHT) + 1
    return sample, samples, _steps_for(np.arange(samples) * sample / grid.dt)


def _steps_for(places: Any) -> int:
    """Samples between steps need some more to be interpolated from."""
    if np.abs(places - np.rint(places)).max() < _SLIGHT:
        return round(float(places[-1])) + 1
    return int(math.floor(places[-1] + _SLIGHT) + 1 + RESAMPLING_REACH)


def _choose_grid(settings: Settings, medium: Medium) -> Grid:
    velocity, order = settings.max_velocity or medium.fastest, settings.order
    # A model in float32 may hold the bound itself, rounded up.
    if medium.fastest > velocity * (1 + 2e-7):
        raise BadValueError(
            f"The model reaches {medium.fastest:g} m/s, past max_velocity={velocity:g}. Raise "
            "that, or clip the model."
        )
    limit = longest_step(order, medium.spacing, velocity)
    if settings.dt and settings.dt > limit:
        raise BadValueError(
            f"dt={settings.dt:g} s is unstable: the limit is {limit:.6g} s, at order {order} and "
            f"{velocity:g} m/s. Give a smaller one, or leave it out. sample sets the output's."
        )
    if settings.free_surface and ("z" not in medium.dims or medium.vp.shape[0] < order):
        raise BadValueError(
            f"A free surface at order {order} needs a model with {order} or more nodes along z. "
            f"This one has {dict(medium.vp.sizes)}."
        )
    # Three digits make a readable time axis, in the whole microseconds that SEG-Y needs.
    digits = 2 - math.floor(math.log10(_OF_THE_LIMIT * limit))
    dt = settings.dt or float(f"{math.floor(_OF_THE_LIMIT * limit * 10**digits + 1e-3)}e{-digits}")
    layers = settings.absorb, settings.free_surface
    return Grid(medium.vp.shape, medium.spacing, order, *layers, dt, velocity, settings.dtype)


def _firing(shot: Shot, number: int, medium: Medium, settings: Settings) -> Firing:
    wavelet = settings.wavelet if shot.wavelet is None else shot.wavelet
    if wavelet is None:
        raise BadValueError(f"Shot {number} has no wavelet, and nor has the solver. Give one.")
    sources = locate(shot.source, medium, "source", number)
    with warnings.catch_warnings(action="ignore"):  # The shot has given them.
        wavelet = parse_wavelet(wavelet)
    return Firing(sources, locate(shot.receivers, medium, "receiver", number), wavelet)


def _parse_blocks(chunks: Any, medium: Medium) -> Partition | None:
    """A sequence is in the order of the user's axes."""
    if isinstance(chunks, tuple | list) and len(chunks) == len(medium.dims):
        chunks = dict(zip(medium.given_dims, chunks, strict=True))
    whole = np.broadcast_to(np.float32(0), medium.vp.shape)
    return parse_blocks(chunks, whole, medium.dims)


def _warn(plan: Plan) -> None:
    highest, found = plan.highest_frequency, []
    if plan.cells_per_wavelength < _FEWEST_CELLS * (1 - 0.01):
        found.append(
            f"There are {plan.cells_per_wavelength:.2g} cells per shortest wavelength "
            f"({plan.medium.slowest:g} m/s at {highest:.3g} Hz), and under {_FEWEST_CELLS} the "
            "waves disperse. Lower the frequency, or refine the model."
        )
    if plan.sample > plan.grid.dt and 2 * highest * plan.sample > 1:
        found.append(
            f"sample={plan.sample:g} s aliases a wavelet that reaches {highest:.3g} Hz. Use "
            f"{0.5 / highest:.3g} s or less."
        )
    end = plan.times[-1]
    for shot, (_, _, wavelet) in enumerate(plan.firings):
        if (first := loud_times(wavelet)[0]) > end + 1 / wavelet.f:
            found.append(
                f"The wavelet of shot {shot} starts at {first:.3g} s, after the traces end at "
                f"{end:.3g} s. Check that its times are in seconds, or give a longer duration."
            )
            break
    for what in ("source", "receiver") if plan.grid.free_surface else ():
        depths = (getattr(firing, f"{what}s")[:, 0] for firing in plan.firings)
        on_it = (shot for shot, cells in enumerate(depths) if cells.min() < 1e-6)
        if (number := next(on_it, None)) is not None:
            found.append(
                f"A {what} of shot {number} is on the free surface, where the pressure is zero, "
                "so it gives nothing. Put it below."
            )
    for message in found:
        warnings.warn(message, stacklevel=_USER)
