"""Flattening nested and parallel events into what went on at each moment."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from hpcarrays.tracing.kinds import KINDS


class Timeline(NamedTuple):
    """Time cut into stretches, each with the one event that counts in it.

    From `cuts[i]` to `cuts[i + 1]` the event labelled `events[i]` goes on, or none at -1.
    """

    cuts: NDArray[np.int64]
    events: NDArray[np.int64]

    @classmethod
    def of_row(cls, events: pd.DataFrame, length: int, kinds: Iterable[str] = KINDS) -> Timeline:
        """The timeline of one row, in which the innermost event of those kinds counts."""
        events = events[events["kind"].isin(list(kinds))]
        spans = events[["begin", "end"]].to_numpy()
        cuts = np.unique(np.append(spans, [0, length]))
        inner = np.full(len(cuts) - 1, -1)
        for label, (first, last) in zip(events.index, cuts.searchsorted(spans), strict=True):
            inner[first:last] = label
        return cls(cuts, inner)

    @classmethod
    def of_rows(
        cls, rows: Sequence[Timeline], events: pd.DataFrame, window: tuple[int, int]
    ) -> Timeline:
        """The timeline of a worker's rows together, in which the highest rank counts."""
        cuts = np.unique(np.concatenate([row.cuts for row in rows]).clip(*window))
        ranks = np.append([KINDS[k].rank if k in KINDS else 0 for k in events["kind"]], -1)
        best = np.full(len(cuts) - 1, -1)
        for row in rows:
            here = row.events[row.cuts.searchsorted(cuts[:-1], "right") - 1]
            best = np.where(ranks[here] > ranks[best], here, best)
        return cls(cuts, best)

    def column(self, values: ArrayLike, otherwise: float | str) -> NDArray[np.number]:
        """For each stretch, its event's entry in `values`, or `otherwise` if it has none."""
        return np.append(np.asarray(values), otherwise)[self.events]
