"""Predicting the error of a survey's traces, from how fast each frequency travels on its grid."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hpcarrays.extension.schemes import second_derivative

from ..physics.wavelets import loud_times, power_spectrum
from .plan import SurveyPlan


class ErrorEstimate(NamedTuple):
    """The predicted relative L2 `error` of a trace whose wave has travelled so many `metres`."""

    error: float
    metres: float


def predicted_error(plan: SurveyPlan) -> ErrorEstimate:
    """Estimate the error of a plan's worst trace.

    That wave travels at the least velocity, along the coarsest axis, for the whole record.

    Without the correction, the error of the time step is part of it.
    """
    grid, velocity = plan.grid, plan.medium.slowest
    wavelet = max(plan.shot_plans, key=lambda shot_plan: shot_plan.frequency).wavelet
    metres = velocity * max(float(plan.times[-1]) - sum(loud_times(wavelet)) / 2, 0)
    hertz, power = (values[1:] for values in power_spectrum(wavelet))
    if grid.ndim == 2:
        power = power / hertz  # A line source favours low frequencies.
    true = stepped = 2 * np.pi * hertz
    if not plan.time_axis.corrects:
        stepped = 2 / grid.dt * np.sin(np.minimum(true * grid.dt, np.pi) / 2)

    # The differences take a wave of k radians a cell for one of a little less.
    k, h = np.linspace(0, np.pi, 2048), max(grid.spacing)
    weights = enumerate(second_derivative(grid.order), 1)
    taken_for = np.sqrt(sum(4 * weight * np.sin(n * k / 2) ** 2 for n, weight in weights))
    wanted = stepped * h / velocity
    on_the_grid = wanted + np.interp(wanted, taken_for, k - taken_for)
    lag = metres * (on_the_grid / h - true / velocity)
    # A wave that is too short for the grid never arrives.
    errors = np.where(wanted < taken_for[-1], 2 * np.sin(lag / 2), 1)
    return ErrorEstimate(float(np.sqrt(np.average(errors**2, weights=power))), metres)
