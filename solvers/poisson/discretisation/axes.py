"""A grid's axes: their intervals and ends, and how they are coarsened.

An axis loses a node only where its two intervals are short beside the grid's others. So thin and
stretched grids become more even from level to level, and a point smoother is enough.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hpcarrays.extension.schemes import AxisMap, Box

Doubles = NDArray[np.float64]

MARGIN = 16
"""The images that a periodic axis has at each end: more than any sweep reads."""

_ALIKE = 1.42  # Intervals within this factor of the shortest are merged with it.


@dataclass(frozen=True, eq=False)
class NodeAxis:
    """The nodes along one axis of a level: their intervals, their widths and the axis's ends.

    `intervals[i]` is from node i to the next. The last wraps around, or else is 0.

    `held` says whether the first and the last node have given values.
    """

    intervals: Doubles
    widths: Doubles
    held: tuple[bool, bool]
    periodic: bool

    @classmethod
    def of(cls, intervals: Doubles, held: tuple[bool, bool], periodic: bool) -> NodeAxis:
        return cls(intervals, (intervals + _before(intervals)) / 2, held, periodic)

    @property
    def size(self) -> int:
        return len(self.intervals)

    @property
    def span(self) -> tuple[int, int]:
        """All nodes, and their images."""
        return (-MARGIN, self.size + MARGIN) if self.periodic else (0, self.size)

    @property
    def unknown(self) -> tuple[int, int]:
        return self.span[0] + self.held[0], self.span[1] - self.held[1]

    @property
    def conductances(self) -> Doubles:
        return np.divide(
            self.size > 1, self.intervals, np.zeros(self.size), where=self.intervals > 0
        )

    @property
    def is_even(self) -> bool:
        """Whether all unknown nodes have the same width, and the same interval on both sides."""
        first, last = self.unknown
        if last <= first or not (self.periodic or all(self.held)):
            return False
        inner = slice(None) if self.periodic else slice(1, -1)
        return not (np.ptp(self.intervals[: inner.stop]) or np.ptp(self.widths[inner]))

    def on_span(self, values: Doubles) -> Doubles:
        return values[np.arange(*self.span) % self.size]

    def gaps(self) -> Doubles:
        """The interval that each node would leave if it went, or infinity if it must stay."""
        gaps = self.intervals + _before(self.intervals)
        if self.size == 2 and not any(self.held):
            # Both nodes become one, or their tie would hide all other axes from the smoother.
            return np.array([math.inf, 2 * self.intervals[0]])
        if self.size <= 1 + sum(self.held):
            return np.full(self.size, math.inf)
        gaps[0] = math.inf
        gaps[-1] = gaps[-1] if self.periodic else math.inf
        return gaps


@dataclass(frozen=True, eq=False)
class Coarsening:
    """The step from one level's axis to the next level's, and the maps between the two.

    The `coarse` axis has the nodes `kept` of the `fine` one. Between them, values are linear.
    """

    fine: NodeAxis
    kept: NDArray[np.intp]

    @classmethod
    def within(cls, fine: NodeAxis, longest: float) -> Coarsening:
        gaps, going = fine.gaps(), np.zeros(fine.size, bool)
        ends = np.flatnonzero(np.diff(gaps <= longest, prepend=False, append=False))
        for first, stop in ends.reshape(-1, 2):
            # An interval that was left over at one end goes first, or it would stay for ever.
            going[
                first + (gaps[stop - 1] < 0.999 * gaps[first] and not (stop - first) % 2) : stop : 2
            ] = True
        return cls(fine, np.flatnonzero(~going))

    @functools.cached_property
    def coarse(self) -> NodeAxis:
        fine = self.fine
        intervals = np.add.reduceat(fine.intervals, self.kept) * (len(self.kept) > 1)
        taps = (self.kept[:, None] + np.arange(-1, 2)) % fine.size
        return NodeAxis(
            intervals, (fine.widths[taps] * self._shares).sum(1), fine.held, fine.periodic
        )

    def up(self) -> AxisMap:
        """The interpolation from the coarse axis to the fine one."""
        nodes, count = np.arange(*self.fine.span), len(self.kept)
        periods, places = np.divmod(nodes, self.fine.size)
        before = np.searchsorted(self.kept, places, "right") - 1 + periods * count
        ahead = self._ahead[places]
        sources = np.stack([before, before + (ahead > 0)], 1)
        return AxisMap(int(nodes[0]), nodes, sources, np.stack([1 - ahead, ahead], 1))

    def down(self) -> AxisMap:
        """The restriction, which is the transpose of `up`."""
        return self._to_kept(self._shares)

    def faces_down(self) -> AxisMap:
        """The restriction of conductances along this axis: a linear function keeps its energy."""
        fine, kept = self.fine, self.kept
        after = np.append(np.diff(kept), fine.size - kept[-1]) > 1
        first = np.where(after, self._ahead[(kept + 1) % fine.size], 1)
        squares = np.stack([0 * first, first**2, (1 - first) ** 2], 1)
        return self._to_kept(squares * (len(kept) > 1))

    @functools.cached_property
    def _ahead(self) -> Doubles:
        """Each node's share of the next kept one."""
        intervals = self.fine.intervals
        before = _before(intervals)
        ahead = before / np.maximum(before + intervals, np.finfo(float).tiny)
        ahead[self.kept] = 0
        return ahead * (len(self.kept) > 1)

    @functools.cached_property
    def _shares(self) -> Doubles:
        """Each kept node's share in the node before it, in itself and in the one after."""
        size, ahead = self.fine.size, self._ahead
        gone = np.ones(size, bool)
        gone[self.kept] = False
        before, after = (self.kept - 1) % size, (self.kept + 1) % size
        return np.stack([ahead[before], np.ones(len(after)), gone[after] * (1 - ahead[after])], 1)

    def _to_kept(self, weights: Doubles) -> AxisMap:
        low, high = self.fine.span
        return AxisMap(
            0, self.kept, np.clip(self.kept[:, None] + [-1, 0, 1], low, high - 1), weights
        )


def coarsenings(axes: Sequence[NodeAxis], fewest: int) -> list[list[Coarsening]]:
    """The coarsening of each axis for each level, down to no more than `fewest` nodes.

    There is always at least one level.
    """
    levels: list[list[Coarsening]] = []
    longest = 0.0
    while not levels or math.prod(axis.size for axis in axes) > fewest:
        shortest = min(axis.gaps().min() for axis in axes)
        longest = max(2 * longest, _ALIKE * shortest) if shortest < math.inf else 0
        levels.append([Coarsening.within(axis, longest) for axis in axes])
        axes = [each.coarse for each in levels[-1]]
    return levels


def all_nodes(axes: Sequence[NodeAxis]) -> Box:
    """The box of a level's nodes, with their periodic images."""
    return Box.of_spans(axis.span for axis in axes)


def unknown_nodes(axes: Sequence[NodeAxis]) -> Box:
    """The box of the nodes that no Dirichlet side holds."""
    return Box.of_spans(axis.unknown for axis in axes)


def _before(values: Doubles) -> Doubles:
    return np.concatenate([values[-1:], values[:-1]])
