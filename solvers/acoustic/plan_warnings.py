"""What a plan can run, but the user may not have meant."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from .recorder import Recorder
from .wavelets import BANDWIDTH, Wavelet, aliases, jumps, loud_times, main_frequency

if TYPE_CHECKING:
    from .plan import Plan

_FEWEST_CELLS = 4  # in the shortest wavelength
_LONGEST_LEAD = 10  # records; a wavelet that starts earlier still is likely in milliseconds


def warnings_of(plan: Plan) -> list[str]:
    return [*_grid_warnings(plan), *_wavelet_warnings(plan)]


def _grid_warnings(plan: Plan) -> Iterator[str]:
    if plan.cells_per_wavelength < _FEWEST_CELLS * (1 - 0.01):
        yield (
            f"There are {plan.cells_per_wavelength:.2g} cells per shortest wavelength "
            f"({plan.medium.slowest:g} m/s at {plan.highest_frequency:.3g} Hz), and under "
            f"{_FEWEST_CELLS} the waves disperse. Lower the frequency, or refine the model."
        )
    for what in ("source", "receiver") if plan.grid.free_surface else ():
        depths = (getattr(firing, f"{what}s")[:, 0] for firing in plan.firings)
        on_it = (shot for shot, cells in enumerate(depths) if cells.min() < 1e-6)
        if (number := next(on_it, None)) is not None:
            yield (
                f"A {what} of shot {number} is on the free surface, where the pressure is zero, "
                "so it gives nothing. Put it below."
            )


def _wavelet_warnings(plan: Plan) -> Iterator[str]:
    """Those of the first wavelet that has any."""
    first_shots: dict[Wavelet, int] = {}
    for shot, firing in enumerate(plan.firings):
        first_shots.setdefault(firing.wavelet, shot)
    for wavelet, shot in first_shots.items():
        if flaws := list(_flaws(wavelet, plan.firings[shot].recorder)):
            yield from (f"The wavelet of shot {shot} {flaw}" for flaw in flaws)
            return


def _flaws(wavelet: Wavelet, recorder: Recorder) -> Iterator[str]:
    first, end, period = loud_times(wavelet)[0], recorder.times[-1], 1 / wavelet.f
    if cuts := jumps(wavelet):
        where = (
            f"{verb} abruptly at {at:.3g} s, with {share:.0%} of its peak"
            for verb, at, share in cuts
        )
        yield (
            f"{', and '.join(where)}. No grid can carry a jump, so the traces will ring. Taper "
            "the wavelet, or give more of it."
        )
    if first > end + period:
        yield (
            f"starts at {first:.3g} s, after the traces end at {end:.3g} s. Check that its times "
            "are in seconds, or give a longer duration."
        )
    if recorder.corrects:
        if -first > _LONGEST_LEAD * end > 0:
            yield f"starts at {first:.3g} s, and so will the run. Check that it is in seconds."
        if recorder.filters and 2 * (strongest := main_frequency(wavelet)) * recorder.sample > 1:
            yield (
                f"is strongest at {strongest:.3g} Hz, so most of it is filtered out of traces with "
                f"sample={recorder.sample:g} s. Check that sample is in seconds."
            )
        return
    if first < -1e-6 * period:
        yield (
            f"starts at {first:.3g} s, and with correct_dispersion=False its part before 0 is "
            "left out. Make it later to keep that."
        )
    if aliases(wavelet, recorder.sample, recorder.dt):
        yield (
            f"reaches {BANDWIDTH * wavelet.f:.3g} Hz, which sample={recorder.sample:g} s aliases "
            f"with correct_dispersion=False. Use {0.5 * period / BANDWIDTH:.3g} s or less."
        )
