"""The stencils of a time step, in units of cells and steps.

    p, a step on  =  2 p − p, a step ago  +  c (Σ over axes of ∂²p + ∂ψ + ζ)

The first stencil leaves out ψ and ζ, which are zero away from their axis's layers, and the others
add them there. The new pressure takes the place of the one from a step ago.
"""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Iterable, Sequence
from typing import Any

from hpcarrays.stencils.differences import first_derivative, second_derivative
from hpcarrays.stencils.stencil import Stencil


@functools.cache
def interior(ndim: int, order: int) -> Stencil:
    """Its scalars are `weight_names`, and the `centre` that makes them sum to zero."""
    here = (0,) * ndim

    def wave(old: Any, p: Any, c: Any, centre: Any, *weights: Any) -> Any:
        half = order // 2
        along = [_pairs(p, ndim, axis, weights[axis * half :][:half]) for axis in range(ndim)]
        laplacian = _total(along[1:]) + (along[0] + centre * p[here])
        return (2 * p[here] - old[here]) + c[here] * laplacian

    return _stencil(wave, weight_names(ndim, order))


def weight_names(ndim: int, order: int) -> list[str]:
    return [f"w{axis}_{k}" for axis in range(ndim) for k in range(1, order // 2 + 1)]


@functools.cache
def memory(ndim: int, order: int, axis: int) -> Stencil:
    here = (0,) * ndim

    def cpml_memory(psi: Any, p: Any, a: Any, b: Any) -> Any:
        return a[here] * psi[here] + b[here] * _slope(p, ndim, axis, order)

    return Stencil(cpml_memory)


@functools.cache
def layer(ndim: int, order: int, axis: int) -> Stencil:
    """`ratio` is the square of the spacing that `c` was made with, over that of this axis."""
    here, weights = (0,) * ndim, second_derivative(order)

    def cpml_layer(
        new: Any, zeta: Any, psi: Any, p: Any, c: Any, a: Any, b: Any, ratio: Any
    ) -> Any:
        slope = _slope(psi, ndim, axis, order)
        curvature = _pairs(p, ndim, axis, weights) - 2 * sum(weights) * p[here]
        zeta = a[here] * zeta[here] + b[here] * (curvature + slope)
        return new[here] + ratio * c[here] * (slope + zeta), zeta

    return Stencil(cpml_layer)


@functools.cache
def surface(ndim: int, order: int) -> Stencil:
    """Adds what the cells above a free surface would: they hold minus the cells below it.

    The fields `image_names` have, for each depth, the weight of the cell at each offset.
    """
    here, offsets = (0,) * ndim, image_offsets(order)

    def free_surface(new: Any, p: Any, c: Any, *weights: Any) -> Any:
        images = (w[here] * p[_offset(ndim, 0, k)] for w, k in zip(weights, offsets, strict=True))
        return new[here] + c[here] * _total(images)

    return _stencil(free_surface, image_names(order))


def image_offsets(order: int) -> range:
    return range(2 - order // 2, order // 2 - 1)


def image_names(order: int) -> list[str]:
    return [f"image_{i}" for i in range(len(image_offsets(order)))]


def _pairs(field: Any, ndim: int, axis: int, weights: Sequence[Any], sign: int = 1) -> Any:
    """The smallest terms come first."""
    combine = operator.add if sign > 0 else operator.sub
    return _total(
        weight * combine(field[_offset(ndim, axis, k)], field[_offset(ndim, axis, -k)])
        for k, weight in reversed(list(enumerate(weights, 1)))
    )


def _slope(field: Any, ndim: int, axis: int, order: int) -> Any:
    """Centred. A staggered one, applied twice, exceeds the second derivative, and blows up."""
    return _pairs(field, ndim, axis, first_derivative(order), -1)


def _offset(ndim: int, axis: int, cells: int) -> tuple[int, ...]:
    return tuple(cells * (each == axis) for each in range(ndim))


def _total(terms: Iterable[Any]) -> Any:
    return functools.reduce(operator.add, terms)


def _stencil(function: Any, rest: Sequence[str]) -> Stencil:
    """A stencil names each argument. These are the names for the function's `*weights`."""
    *named, _ = inspect.signature(function).parameters.values()
    more = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in rest]
    function.__signature__ = inspect.Signature([*named, *more])
    return Stencil(function)
