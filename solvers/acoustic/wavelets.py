"""What a source emits: Ricker's wavelet, or the user's samples."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from hpcarrays.errors import BadTypeError, BadValueError
from hpcarrays.io.labels import is_labelled
from hpcarrays.io.unit_names import parse_unit, stated_units

from .quantities import even_step, positive_number, real_number
from .sinc import resample

BANDWIDTH = 2.5
"""A wavelet's highest frequency over its strongest. Ricker's has 3.3% of its amplitude there."""

_FAINT = BANDWIDTH**2 * np.exp(1 - BANDWIDTH**2)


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

    def __call__(self, time: Any) -> Any:
        return resample(self.values, (time - self.start) / self.step)


Wavelet = Ricker | Sampled


def parse_wavelet(wavelet: Any) -> Wavelet:
    if isinstance(wavelet, Ricker | Sampled):
        return wavelet
    if not is_labelled(wavelet) or wavelet.dims != ("time",) or "time" not in wavelet.coords:
        raise BadTypeError(
            f"The wavelet is {type(wavelet).__name__}{getattr(wavelet, 'dims', '')}. Give "
            "Ricker(frequency), or a DataArray over the coordinate time alone, in seconds."
        )
    if wavelet.dtype.kind not in "iuf":
        raise BadTypeError(f"The wavelet holds {wavelet.dtype}. Give real numbers.")
    times, values = _seconds(wavelet["time"]), wavelet.to_numpy().astype(np.float64)
    if (step := even_step(times, "The wavelet's time")) < 0:
        times, values, step = times[::-1], values[::-1], -step
    if not np.isfinite(values).all():
        at = times[np.isfinite(values).argmin()]
        raise BadValueError(f"The wavelet is not finite at {at:g} s. Mend it, as with fillna(0).")
    if not values.any():
        raise BadValueError("The wavelet is zero at all times, and so would every trace be.")
    shape = np.abs(values) / np.abs(values).max()
    if shape[times < -step / 2].max(initial=0) > 0.01:
        warnings.warn(
            f"The wavelet starts at {times[0]:g} s, and its part before 0 is left out. Shift its "
            "time to keep that.",
            stacklevel=4,
        )
    size = max(4 * len(values), 4096)
    spectrum = np.abs(np.fft.rfft(np.sign(values) * shape, size))
    highest = (np.flatnonzero(spectrum >= _FAINT * spectrum.max())[-1] + 0.5) / (size * step)
    return Sampled(values, float(times[0]), step, float(highest / BANDWIDTH))


def _seconds(time: Any) -> Any:
    if time.dtype.kind == "m":
        return time.to_numpy() / np.timedelta64(1, "s")
    unit = parse_unit(text := stated_units(time.attrs) or "s")
    if time.dtype.kind not in "iuf" or unit is None or (unit.length, unit.time) != (0, 1):
        raise BadValueError(
            f"The wavelet's time holds {time.dtype} in {text!r}. Give numbers of seconds."
        )
    return time.to_numpy().astype(np.float64) * float(unit.scale)
