"""Stencils run by plain NumPy, with none of the package's code: pad, slice, call, repeat."""

import numpy as np

import hpcarrays as ha

_MODES = {"periodic": "wrap", "nearest": "edge", "reflect": "symmetric", "mirror": "reflect"}


def is_fixed(rule):
    return isinstance(rule, ha.Fixed) or rule == "fixed"


def pad(array, depths, rules):
    """`rules` has a (before, after) pair per axis. "none" adds nothing."""
    for axis, (depth, pair) in enumerate(zip(depths, rules, strict=True)):
        parts = [array]
        for side, (cells, rule) in enumerate(zip(depth, pair, strict=True)):
            if not cells or rule == "none":
                continue
            widths = [(0, 0)] * array.ndim
            widths[axis] = (cells, cells)
            if is_fixed(rule) or rule in _MODES:
                wide = np.pad(array, widths, _MODES.get(rule, "edge"))
            else:
                wide = np.pad(array, widths, constant_values=rule)
            parts.insert(side * len(parts), wide.take(np.arange(cells) - side * cells, axis))
        array = np.concatenate(parts, axis)
    return array


class Shifted:
    def __init__(self, array, reach, rules, axes):
        self.wide, self.shape, self.reach = pad(array, reach, rules), array.shape, reach
        self.axes = axes

    def __getitem__(self, offset):
        moved = dict(zip(self.axes, np.atleast_1d(offset), strict=True))
        starts = [before + moved.get(axis, 0) for axis, (before, _) in enumerate(self.reach)]
        return self.wide[tuple(slice(i, i + n) for i, n in zip(starts, self.shape, strict=True))]


class Reads(np.lib.mixins.NDArrayOperatorsMixin):
    """Stands for a field or for what is computed from it, and notes the offsets that are read."""

    def __init__(self, offsets=()):
        self.offsets = set(offsets)

    def __getitem__(self, offset):
        return Reads([tuple(np.atleast_1d(offset))])

    def merged(self, *args, **options):
        return Reads(o for a in (self, *args) if isinstance(a, Reads) for o in a.offsets)

    __array_ufunc__ = astype = clip = merged

    def __array_function__(self, function, types, args, options):
        return self.merged(*args)


def own_reaches(function, count, scalars, ndim):
    """For each result, the cells that its own expression reads before and after, per axis."""
    values = function(*[Reads()] * count, *scalars)
    return [
        [(-min(along), max(along)) for along in zip((0,) * ndim, *value.offsets, strict=True)]
        for value in (values if isinstance(values, tuple) else [values])
    ]


def run(function, fields, scalars, reach, rules, steps, axes=None):
    """`rules` has a pair per axis of the arrays, for each updated field and perhaps for others."""
    fields, ndim = list(fields), fields[0].ndim
    axes = axes or range(ndim - len(reach), ndim)

    def on_array_axes(pairs):
        return [dict(zip(axes, pairs, strict=True)).get(axis, (0, 0)) for axis in range(ndim)]

    frames = list(map(on_array_axes, own_reaches(function, len(fields), scalars, len(reach))))
    reach = on_array_axes(reach)
    read_only = [[rule if rule in _MODES else "nearest" for rule in pair] for pair in rules[0]]
    every = [*rules, *[read_only] * (len(fields) - len(rules))]
    for _ in range(steps):
        views = [
            Shifted(np.broadcast_to(field, fields[0].shape), reach, pairs, axes)
            for field, pairs in zip(fields, every, strict=True)
        ]
        with np.errstate(all="ignore"):
            values = function(*views, *scalars)
        for i, value in enumerate(values if isinstance(values, tuple) else [values]):
            free = tuple(map(_free, fields[i].shape, frames[i], rules[i]))
            fields[i] = fields[i].copy()
            fields[i][free] = np.broadcast_to(value, fields[i].shape)[free]
    return fields[: len(frames)]


def _free(size, reach, pair):
    before, after = (
        getattr(rule, "width", cells) if is_fixed(rule) else 0
        for rule, cells in zip(pair, reach, strict=True)
    )
    return slice(before, max(size - after, 0))
