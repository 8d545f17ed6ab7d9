"""Random stencils, grids, chunks and boundaries, from a seeded generator."""

import itertools

import numpy as np

import hpcarrays as ha

WORDS = ["periodic", "nearest", "reflect", "mirror"]


def chunks(rng, shape, most=4):
    """Uneven chunks, often thinner than a halo."""

    def along(size):
        count = rng.integers(0, min(most, size))
        cuts = sorted(rng.choice(range(1, size), count, replace=False)) if count else []
        return tuple(int(b - a) for a, b in itertools.pairwise([0, *cuts, size]))

    return tuple(map(along, shape))


def pair(rng, rules):
    """One axis's rules, which are the same on both sides more often than not."""
    before, after = (rules[i] for i in rng.integers(len(rules), size=2))
    return before, before if rng.random() < 0.6 else after


def stencil_rules(rng, reach, fields):
    """For each updated field, a pair per axis of the stencil."""

    def one_field():
        return [pair(rng, [*WORDS, "periodic", "fixed", 1, 3, ha.Fixed(max(r) + 1)]) for r in reach]

    first = one_field()
    return [first if rng.random() < 0.6 else one_field() for _ in range(fields)]


def reading_rules(rng, first):
    """For a field that is only read: its own rules on some axes, and all that it then has."""
    own = {
        axis: pair(rng, [*WORDS, 2])
        for axis, rules in enumerate(first)
        if rng.random() < 0.3 or not set(rules) <= set(WORDS)
    }
    return own, [own.get(axis, rules) for axis, rules in enumerate(first)]


def with_reading_rules(fields, rules):
    """The fields as arguments. Those that are only read get the rules that the oracle assumes."""
    own = {a: tuple(r if r in WORDS else "nearest" for r in p) for a, p in enumerate(rules[0])}
    return [*fields[: len(rules)], *(ha.Field(f, boundary=own) for f in fields[len(rules) :])]


def stencil(rng, ndim, integer):
    """A function of one to three fields and a scalar, and how many fields it has and updates."""
    fields = int(rng.integers(1, 4))
    updated = int(rng.integers(1, min(fields, 2) + 1))
    low, high = -rng.integers(0, 4, ndim), rng.integers(0, 4, ndim)

    def term(field):
        offset = rng.integers(low, high + 1)
        if rng.random() < 0.5:
            offset *= np.arange(ndim) == rng.integers(ndim)
        return field, tuple(map(int, offset)), int(rng.integers(1, 4)), int(rng.integers(4))

    sums = [
        [term(field) for field in [*range(fields), *rng.integers(fields, size=rng.integers(1, 5))]]
        for _ in range(updated)
    ]
    keeps_old_level = updated == 2 and rng.random() < 0.3

    def value(arrays, terms, scalar):
        total = 0
        for field, offset, weight, kind in terms:
            cell, centre = arrays[field][offset], arrays[0][(0,) * ndim]
            if kind == 0:
                cell = np.maximum(cell, centre)
            elif kind == 1:
                cell = np.where(cell > 1, cell, 1)
            total = total + weight * cell
        if integer:
            return (total + scalar) % 23
        return total / sum(term[2] for term in terms) * scalar

    def body(*arguments):
        if keeps_old_level:
            return value(arguments[:-1], sums[0], arguments[-1]), arguments[0][(0,) * ndim]
        return tuple(value(arguments[:-1], terms, arguments[-1]) for terms in sums)

    functions = [
        lambda u, s: body(u, s),
        lambda u, v, s: body(u, v, s),
        lambda u, v, w, s: body(u, v, w, s),
    ]
    return functions[fields - 1], fields, updated
