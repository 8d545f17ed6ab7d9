"""The plan of a resident run: each block's halos and room, for rounds of up to a given depth."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from hpcarrays.grid.box import Box
from hpcarrays.grid.partition import Partition
from hpcarrays.ir.scheme import ENDLESS
from hpcarrays.plan.halos import HaloPlan, Reads
from hpcarrays.plan.rounds import Rounds


@dataclass(frozen=True)
class RunPlan:
    """A scheme's rounds on a partition. Its halo plans number buffers as `rounds.roles` does.

    `reads` says what the strategy reads around a block, given the most of each step in a round.
    """

    rounds: Rounds
    reads: Callable[[Mapping[str, int]], Reads]
    partition: Partition
    depth: int

    @functools.cached_property
    def has_halos(self) -> bool:
        """Whether a block reads other blocks' cells, or images of its own."""
        return len(self.partition) > 1 or bool(self.rounds.scheme.wrapping)

    def exchanged(self, step: str) -> list[str]:
        """The buffers whose halos go before each round of a step."""
        return self.rounds.exchanged(step, self.depth) if self.has_halos else []

    def halos(self, step: str | None = None) -> HaloPlan:
        """For the rounds of one step, or of any."""
        steps = self.rounds.steps if step is None else [step]
        return HaloPlan(self.reads(dict.fromkeys(steps, self.depth)), self.partition)

    def rooms(self, own: Box) -> dict[str, Box]:
        """The cells of each buffer that a block reads or writes."""
        # With no halos, a round reads no more than its first step does.
        count = self.depth if self.has_halos else 1
        return self.rounds.rooms(dict.fromkeys(self.rounds.steps, count), own)

    def known(self, own: Box) -> Box:
        """The cells that are right before a block's halos come. It is endless where none do."""
        scheme = self.rounds.scheme
        return Box.of_spans(
            (start, stop)
            if axis in scheme.wrapping
            else (start or -2 * ENDLESS, stop if stop < size else 2 * ENDLESS)
            for axis, ((start, stop), size) in enumerate(zip(own.spans, scheme.shape, strict=True))
        )
