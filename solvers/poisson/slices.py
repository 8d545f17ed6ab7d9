"""Giving each slice of a batch its arguments, and a set-up that it shares with the others."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hpcarrays.errors import BadValueError
from hpcarrays.extension.arguments import find_axis
from hpcarrays.extension.runtime import HostArray

from .inputs.batches import Batch, SliceIndex
from .inputs.boundaries import Condition, parse_boundary
from .inputs.problem import Problem, Values
from .session import PoissonSession

_Pair = tuple[Condition, Condition]


class SetUp(NamedTuple):
    """A problem and its session, which serve all slices with these values of k and the mask."""

    medium: tuple[object, object]
    problem: Problem
    session: PoissonSession


class Slices:
    """A solver's arguments, which may vary along a batch, and the set-up of its first slice."""

    def __init__(
        self,
        batch: Batch,
        boundary: object,
        coefficient: object,
        mask: object,
        preconditioner: str | None,
        meta: HostArray,
        backend: str,
        chunks: object,
    ) -> None:
        self._preconditioner, self._meta, self._backend = preconditioner, meta, backend
        self._chunks = _slice_chunks(batch, chunks)
        self._conditions = _conditions(batch, boundary)
        medium = {"coefficient": coefficient, "mask": mask}
        self._medium = {name: _kept(batch, value, name) for name, value in medium.items()}
        place = next(batch.places())
        self._grid = batch.grid.isel(place)
        self.first = self._set_up(batch, place, self._medium_at(batch, place))
        self._batched = bool(batch.dims)

    def set_up(self, batch: Batch, place: SliceIndex, last: SetUp) -> SetUp:
        """The set-up for a slice: that of the `last` one, unless k or the mask differs."""
        if not self._batched:
            return last
        medium = self._medium_at(batch, place)
        same = all(map(_is_same, medium, last.medium))
        return last if same else self._set_up(batch, place, medium)

    def sides(self, batch: Batch, place: SliceIndex, problem: Problem) -> dict[str, Values]:
        """A slice's boundary values, if they may not be those of the set-up."""
        if not self._batched:
            return {}
        return problem.sides(list(self._conditions_at(batch, place)), batch.labels(place))

    def _set_up(self, batch: Batch, place: SliceIndex, medium: tuple[object, object]) -> SetUp:
        conditions, labels = list(self._conditions_at(batch, place)), batch.labels(place)
        problem = Problem(self._grid, conditions, *medium, self._preconditioner, labels)
        return SetUp(
            medium, problem, PoissonSession(problem, self._meta, self._backend, self._chunks)
        )

    def _medium_at(self, batch: Batch, place: SliceIndex) -> tuple[object, object]:
        k, mask = (batch.select(value, name, place) for name, value in self._medium.items())
        return k, mask

    def _conditions_at(self, batch: Batch, place: SliceIndex) -> Iterator[_Pair]:
        for pair in self._conditions:
            first, last = (
                rule
                if isinstance(rule, str)
                else replace(rule, g=batch.select(rule.g, "the boundary value", place))
                for rule in pair
            )
            yield first, last


def _conditions(batch: Batch, boundary: object) -> list[_Pair]:
    """The conditions along each dimension that is solved over. Axis numbers count the batch's."""
    dims, pairs = batch.grid.dims, []
    for key in boundary if isinstance(boundary, Mapping) else ():
        if (dim := dims[find_axis(key, dims, "boundary")]) in batch.dims:
            raise BadValueError(
                f"The boundary names {dim}, whose slices are solved alone. Leave it out, or name "
                "it in dims= (--dims) to solve over it."
            )
    for axis, pair in enumerate(parse_boundary(boundary, dims)):
        if dims[axis] not in batch.dims:
            first, last = (_kept_condition(batch, rule, axis) for rule in pair)
            pairs.append((first, last))
    return pairs


def _kept_condition(batch: Batch, rule: Condition, axis: int) -> Condition:
    if isinstance(rule, str) or callable(rule.g) or not batch.dims:
        return rule
    g, shape = rule.g, batch.grid.shape
    if isinstance(g, np.ndarray) and g.shape == (*shape[:axis], *shape[axis + 1 :]):
        g = np.expand_dims(g, axis)
    return replace(rule, g=_kept(batch, g, "the boundary value"))


def _kept(batch: Batch, value: object, name: str) -> object:
    """A named copy of an argument. A batch reads it at each solve, when the user's may differ."""
    import xarray as xr

    named = batch.named(value, name)
    return named.copy() if batch.dims and isinstance(named, xr.DataArray) else named


def _is_same(one: object, other: object) -> bool:
    import xarray as xr

    if one is not other and isinstance(one, xr.DataArray) and isinstance(other, xr.DataArray):
        return bool((one.variable == other.variable).all())
    return one is other


def _slice_chunks(batch: Batch, chunks: object) -> object:
    """A slice's chunks, from `chunks` for a slice or for all of the grid's dimensions."""
    dims = batch.grid.dims
    if isinstance(chunks, Mapping):
        sizes = {dims[find_axis(key, dims, "chunks")]: size for key, size in chunks.items()}
        return {dim: size for dim, size in sizes.items() if dim not in batch.dims}
    if isinstance(chunks, Sequence) and not isinstance(chunks, str) and len(chunks) == len(dims):
        return tuple(size for dim, size in zip(dims, chunks, strict=True) if dim not in batch.dims)
    return chunks
