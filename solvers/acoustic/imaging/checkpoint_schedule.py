"""The schedule of an adjoint run in bounded memory: what to keep, and what to compute again.

The steps are cut into segments, each as long as the changes that can be kept. Whole states are
kept at the starts of some, chosen as in Griewank's binomial checkpointing.
"""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

MOST_SWEEPS = 10
"""How many times over the forward steps may be taken. Memory that would need more is too little."""

_MOST_STATES = 200
_SEGMENT_COST = 3  # steps, for copying a state and for a short round


class StorageSizes(NamedTuple):
    """The bytes of one step's change in pressure, and of a whole state of the wave."""

    change: int
    state: int


class Budget(NamedTuple):
    """How many changes and states an adjoint run keeps at once."""

    changes: int
    states: int

    def forward_steps(self, steps: int) -> int:
        """The most forward steps that it takes to reverse a run of `steps`."""
        segments, held = -(-steps // self.changes), self.states + 1
        passes = _passes(segments, held)
        return steps + self.changes * (passes * segments - _reach(held + 1, passes - 1))

    def cost(self, steps: int) -> float:
        """Those steps, and the overhead of the segments, in steps."""
        return self.forward_steps(steps) + _SEGMENT_COST * steps / self.changes


class Action(NamedTuple):
    """One entry of a schedule, of one of four kinds.

    "save" and "restore" are of the state number `first`, where 0 is rest. "advance" goes from step
    `first` to `last`. "reverse" does so too, keeping the changes, and then comes back.
    """

    kind: str
    first: int
    last: int = 0


def choose(
    steps: int, memory: float, sizes: StorageSizes, most_changes: float = math.inf
) -> Budget:
    """The cheapest budget that fits in `memory` bytes, which must hold at least one change."""
    options = [
        Budget(
            int(min((memory - states * sizes.state) // sizes.change, most_changes, steps)), states
        )
        for states in range(_MOST_STATES + 1)
        if states * sizes.state + sizes.change <= memory
    ]
    return min(options, key=lambda budget: budget.cost(steps))


def least_memory(steps: int, sizes: StorageSizes, sweeps: float = MOST_SWEEPS) -> int:
    """The fewest bytes with which the forward steps are taken no more than `sweeps` times."""

    def does(changes: int) -> bool:
        return choose(steps, changes * sizes.change, sizes).forward_steps(steps) <= sweeps * steps

    return sizes.change * (1 + bisect.bisect_left(range(1, steps), True, key=does))


def actions(steps: int, budget: Budget) -> Iterator[Action]:
    """The schedule that reverses a run of `steps` within a budget.

    The last segment is the one that is computed only once, so it is a full one.
    """
    bounds, held, at = [0, *reversed(range(steps, 0, -budget.changes))], [0], 0
    for wanted in reversed(range(len(bounds) - 1)):
        while held[-1] > wanted:
            held.pop()
        if at != held[-1]:
            yield Action("restore", len(held) - 1)
            at = held[-1]
        while at < wanted:
            free, left = budget.states + 1 - len(held), wanted + 1 - at
            passes = _passes(left, free + 1)
            ahead = min(_reach(free + 1, passes - 1), left - _reach(free, passes - 1))
            yield Action("advance", bounds[at], bounds[at := at + (ahead if free else left - 1)])
            if at < wanted:
                held.append(at)
                yield Action("save", len(held) - 1)
        yield Action("reverse", bounds[wanted], bounds[at := wanted + 1])


def _reach(states: int, passes: int) -> int:
    """The segments that can be reversed with so many states, passing none more often."""
    return math.comb(states + passes, states) if passes >= 0 else 0


def _passes(segments: int, states: int) -> int:
    if states == 1:
        return segments - 1
    return next(n for n in itertools.count() if _reach(states, n) >= segments)
