"""The weights of centred differences, for the cells 1, 2, ... away, on a grid of spacing 1."""

from __future__ import annotations

from math import comb

import numpy as np


def first_derivative(order: int) -> list[float]:
    """The weights of a first derivative. The cells before get the opposite weights.

    >>> first_derivative(4) == [2 / 3, -1 / 12]
    True
    """
    half = order // 2
    return [
        (-1) ** (k + 1) * comb(order, half + k) / (k * comb(order, half))
        for k in range(1, half + 1)
    ]


def second_derivative(order: int) -> list[float]:
    """The weights of a second derivative. The cell itself gets minus twice their sum.

    >>> second_derivative(4) == [4 / 3, -1 / 12]
    True
    """
    return [2 * weight / k for k, weight in enumerate(first_derivative(order), 1)]


def rounded_second_derivatives(order: int, scales: list[float], dtype: str) -> list[list[float]]:
    """The weights times each scale, such that `dtype` holds them and their sum exactly.

    Rounded one by one, they would not cancel on a constant, and that error adds up over the steps.
    The nearest weight makes up for the others' rounding, so that a parabola's curvature is kept.
    """
    exact = np.outer(scales, second_derivative(order))
    unit = float(np.spacing(np.dtype(dtype).type(1.001 * exact.sum())))
    weights = np.round(exact / unit)
    weights[:, 0] = (
        np.round(np.divide(scales, unit)) - weights[:, 1:] @ np.arange(2, order // 2 + 1) ** 2
    )
    rounded: list[list[float]] = (weights * unit).tolist()
    return rounded
