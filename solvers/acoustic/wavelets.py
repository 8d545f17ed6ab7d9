"""What a source emits: Ricker's wavelet, or the user's samples."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from hpcarrays.errors import BadTypeError, BadValueError
from hpcarrays.io.labels import is_labelled

from .quantities import even_step, positive_number, real_number
from .sinc import resample, spread
from .units import in_seconds

BANDWIDTH = 2.5
"""A wavelet's highest frequency over its strongest. Ricker's has 3.3% of its amplitude there."""

_FAINT = BANDWIDTH**2 * np.exp(1 - BANDWIDTH**2)
_LOUD = 0.01  # of the peak
_RICKER_IS_LOUD = 0.85  # periods from its peak


@dataclass(frozen=True)
class Ricker:
    """The wavelet (1 − 2a) exp(−a), with a = (π f (t − delay))².

    Its strongest frequency is `f` hertz. It peaks at `delay` seconds, by default 1.5 / f.

    Examples
    --------
    >>> Ricker(10.0)([0.15, 0.2]).round(3)
    array([ 1.   , -0.334])
    """

    f: float
    delay: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "f", positive_number(self.f, "Ricker's frequency", "Hz"))
        delay = 1.5 / self.f if self.delay is None else real_number(self.delay, "delay", "seconds")
        object.__setattr__(self, "delay", delay)

    def __call__(self, time: Any) -> Any:
        """Its values at times in seconds."""
        a = (np.pi * self.f * (np.asanyarray(time) - self.delay)) ** 2
        return (1 - 2 * a) * np.exp(-a)


@dataclass(frozen=True, eq=False)
class Sampled:
    """It is zero beyond its ends. `f` is that of a Ricker wavelet with the same highest."""

    values: Any
    start: float
    step: float
    f: float

    @property
    def times(self) -> Any:
        return self.start + self.step * np.arange(len(self.values))


Wavelet = Ricker | Sampled


def at_steps(wavelet: Wavelet, dt: float, steps: int) -> Any:
    times = np.arange(steps) * dt
    if isinstance(wavelet, Ricker):
        return wavelet(times)
    if wavelet.step >= dt:
        return resample(wavelet.values, (times - wavelet.start) / wavelet.step)
    # Picking from finer samples would fold their noise into the waves' band. This filters it out.
    return spread(wavelet.values, wavelet.times / dt, steps) * (wavelet.step / dt)


def loud_times(wavelet: Wavelet) -> tuple[float, float]:
    """The first and the last at which it has a hundredth of its peak."""
    if isinstance(wavelet, Ricker):
        assert wavelet.delay is not None
        half = _RICKER_IS_LOUD / wavelet.f
        return wavelet.delay - half, wavelet.delay + half
    loud = wavelet.times[np.abs(wavelet.values) > _LOUD * np.abs(wavelet.values).max()]
    return float(loud[0]), float(loud[-1])


def parse_wavelet(wavelet: Any) -> Wavelet:
    if isinstance(wavelet, Sampled):
        return wavelet
    parsed = wavelet if isinstance(wavelet, Ricker) else _parse_samples(wavelet)
    if (first := loud_times(parsed)[0]) * parsed.f < -1e-6:
        cure = "Give a longer delay" if parsed is wavelet else "Shift its time"
        warnings.warn(
            f"The wavelet starts at {first:.3g} s, and its part before 0 is left out. {cure} to "
            "keep that.",
            stacklevel=4,
        )
    return parsed


def _parse_samples(wavelet: Any) -> Sampled:
    if not is_labelled(wavelet) or wavelet.dims != ("time",) or "time" not in wavelet.coords:
        raise BadTypeError(
            f"The wavelet is {type(wavelet).__name__}{getattr(wavelet, 'dims', '')}. Give "
            "Ricker(frequency), or a DataArray over the coordinate time alone, in seconds."
        )
    if wavelet.dtype.kind not in "iuf":
        raise BadTypeError(f"The wavelet holds {wavelet.dtype}. Give real numbers.")
    times = in_seconds(wavelet["time"], "The wavelet's time")
    values = wavelet.to_numpy().astype(np.float64)
    if (step := even_step(times, "The wavelet's time")) < 0:
        times, values, step = times[::-1], values[::-1], -step
    if not np.isfinite(values).all():
        at = times[np.isfinite(values).argmin()]
        raise BadValueError(f"The wavelet is not finite at {at:g} s. Mend it, as with fillna(0).")
    if not values.any():
        raise BadValueError("The wavelet is zero at all times, and so would every trace be.")
    size = max(4 * len(values), 4096)
    spectrum = np.abs(np.fft.rfft(values / np.abs(values).max(), size))
    highest = (np.flatnonzero(spectrum >= _FAINT * spectrum.max())[-1] + 0.5) / (size * step)
    return Sampled(values, float(times[0]), step, float(highest / BANDWIDTH))
