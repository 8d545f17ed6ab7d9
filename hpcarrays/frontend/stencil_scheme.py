"""A user's stencil as a scheme: one map on the whole grid, with a boundary on every field."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from hpcarrays.grid.boundary import Constant, Edges, Word, outside_frame
from hpcarrays.grid.box import Box
from hpcarrays.ir.formula import Update
from hpcarrays.ir.operations import Map, Version
from hpcarrays.ir.scheme import ENDLESS, GridField, Scheme, Step

STEP = "step"
"""The name of the scheme's one step."""


@functools.lru_cache(maxsize=256)
def stencil_scheme(
    update: Update,
    axes: tuple[int, ...],
    shapes: tuple[tuple[int, ...], ...],
    edges: tuple[Edges, ...],
) -> Scheme:
    """The scheme whose one step applies `update` along `axes` to the whole grid.

    `shapes` and `edges` are each field's: its shape before broadcasting, and its rules.

    The same call gives the same object, by which its plans are cached.
    """
    formula, shape = update.formula, shapes[0]
    updated = len(formula.outputs)
    periodic = frozenset(
        axis for axis in axes if all(rule is Word.PERIODIC for e in edges for rule in e[axis])
    )
    fields = {
        name: GridField(
            _with_images(shape, rules),
            dtype,
            rules,
            constant=field >= updated,
            broadcast=_broadcast(shapes[field], shape, axes, rules),
            given=True,
        )
        for field, (name, dtype, rules) in enumerate(
            zip(formula.fields, formula.dtypes, edges, strict=True)
        )
    }
    region = Box.of_spans(
        (-ENDLESS, size + ENDLESS) if axis in periodic else (0, size)
        for axis, size in enumerate(shape)
    )
    writes = tuple(Version(name, 1) for name in formula.fields[:updated])
    written = tuple(outside_frame(region, rules, shape) for rules in edges[:updated])
    operation = Map(update, tuple(map(Version, fields)), writes, region, written, regroups=True)
    step = Step((operation,), {new.field: new for new in writes})
    return Scheme(shape, axes, fields, {STEP: step}, periodic=periodic)


def _with_images(shape: Sequence[int], edges: Edges) -> Box:
    """The cells on which a field has values: the grid, and all beyond a periodic side."""
    return Box.of_spans(
        (-ENDLESS * (before is Word.PERIODIC), size + ENDLESS * (after is Word.PERIODIC))
        for size, (before, after) in zip(shape, edges, strict=True)
    )


def _broadcast(
    own: Sequence[int], shape: Sequence[int], axes: Sequence[int], edges: Edges
) -> frozenset[int]:
    """The axes along which a field of shape `own` can be stored as a single cell.

    A constant beyond the edge is a second value along that axis, so it rules that out. Batch axes
    are broadcast all together or not at all.
    """
    flat = {axis for axis, size in enumerate(shape) if own[axis] < size}
    flat -= {axis for axis in axes if any(isinstance(rule, Constant) for rule in edges[axis])}
    batch = {axis for axis, size in enumerate(shape) if axis not in axes and size > 1}
    return frozenset(flat if batch <= flat else flat - batch)
