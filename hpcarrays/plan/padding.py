"""The strided copies that fill the cells around a block, in an array that holds both."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from hpcarrays.grid.boundary import Constant, Word, source_cell
from hpcarrays.grid.box import Box
from hpcarrays.plan.domain import Domain

Slices = tuple[slice, ...]


def padding_copies(domain: Domain, block: Box, source: Box) -> Iterator[tuple[Slices, Slices]]:
    """Indices into the padded block, each with the index of its values in an array on `source`."""
    window = block.grow(domain.reach)
    choices = []
    for axis, ((low, high), (start, stop), (first, last)) in enumerate(
        zip(window.spans, block.spans, source.spans, strict=True)
    ):
        runs = []
        for side, cells in enumerate((range(low, start), range(stop, high))):
            pairs = ((cell, _source(domain, axis, side, cell)) for cell in cells)
            inside = [(a - low, b - first) for a, b in pairs if b is not None and first <= b < last]
            runs += [(*run, True) for run in _runs(inside)]
        if (a := max(start, first)) < (b := min(stop, last)):
            runs.append((slice(a - low, b - low), slice(a - first, b - first), False))
        choices.append(runs)
    for choice in itertools.product(*choices):
        targets, sources, outside = zip(*choice, strict=True)
        if any(outside):
            yield targets, sources


def padding_constants(domain: Domain, block: Box) -> Iterator[tuple[Slices, np.generic]]:
    """Indices into the padded block, with their values. Set after the copies, and in this order."""
    window = block.grow(domain.reach)
    for axis, ((low, high), size) in enumerate(zip(window.spans, domain.shape, strict=True)):
        for rule, span in zip(domain.edges[0][axis], ((low, 0), (size, high)), strict=True):
            if isinstance(rule, Constant) and span[0] < span[1]:
                yield window.with_span(axis, span).within(window), rule.value


def _source(domain: Domain, axis: int, side: int, cell: int) -> int | None:
    size, rule = domain.shape[axis], domain.edges[0][axis][side]
    if 0 <= cell < size:
        return cell
    if rule is Word.FIXED or isinstance(rule, Constant):
        return None
    return source_cell(rule, cell, size)


def _runs(pairs: Iterable[tuple[int, int]]) -> Iterator[tuple[slice, slice]]:
    """Pairs of a target and a source, joined wherever both go on evenly."""
    runs: list[list[int]] = []  # the first target, the first source, its step, and the count
    for target, source in pairs:
        if runs and target == (run := runs[-1])[0] + run[3]:
            step = source - run[1] if run[3] == 1 else run[2]
            if source == run[1] + step * run[3]:
                run[2:] = step, run[3] + 1
                continue
        runs.append([target, source, 0, 1])
    for target, source, step, count in runs:
        stop = source + step * count if step else source + 1
        yield slice(target, target + count), slice(source, stop if stop >= 0 else None, step or 1)
