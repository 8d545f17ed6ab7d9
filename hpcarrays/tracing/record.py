"""A finished trace, as every format and the summary read it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hpcarrays.tracing.kinds import KINDS

COLUMNS = {
    **dict.fromkeys(("worker", "row", "kind", "name"), object),
    **dict.fromkeys(("begin", "end", "cells", "bytes"), np.int64),
    **dict.fromkeys(("backend", "peer"), object),
    "message": np.int64,
}
"""Times are nanoseconds. A send and its receive share a `message` above 0."""


class Member(NamedTuple):
    """A process, or one of its blocks. It `works` unless it only hands out the work.

    `bandwidths` has the bytes a second that it copied, for each back end that it used.
    """

    name: str
    host: str
    works: bool
    bandwidths: dict[str, float]


@dataclass(frozen=True)
class Record:
    """`started` is an ISO date. `notes` say what is missing."""

    events: Any
    members: Sequence[Member]
    length: int
    started: str
    notes: Sequence[str]

    def rows(self) -> list[tuple[Member, str, Any]]:
        """Each with its events. A member has at least one, and its host's rows come first."""
        found = {member.name: {"host": self.events[:0]} for member in self.members}
        for (worker, row), events in self.events.groupby(["worker", "row"]):
            found[worker][row] = events
        return [
            (member, row, found[member.name][row])
            for member in self.members
            for row in sorted(found[member.name], key=_row_order)
        ]

    def messages(self) -> Any:
        """Each receive that has a send, whose columns end in `_sent`."""
        events = self.events[self.events["message"] > 0]
        receives, sends = (events[events["kind"] == kind] for kind in ("receive", "send"))
        return receives.merge(sends, on="message", suffixes=("", "_sent"))


def table(rows: Iterable[Sequence[Any]]) -> Any:
    """In order of time, and the outer of two events first."""
    columns: list[Any] = list(zip(*rows, strict=True)) or [()] * len(COLUMNS)
    series = (pd.Series(c, dtype=t) for c, t in zip(columns, COLUMNS.values(), strict=True))
    return in_order(pd.DataFrame(dict(zip(COLUMNS, series, strict=True))))


def in_order(events: Any) -> Any:
    return events.sort_values(["begin", "end"], ascending=[True, False], ignore_index=True)


class Timeline(NamedTuple):
    """From `cuts[i]` to `cuts[i + 1]` the event labelled `events[i]` goes on, or none at -1."""

    cuts: Any
    events: Any

    @classmethod
    def of_row(cls, events: Any, length: int, kinds: Iterable[str] = KINDS) -> Timeline:
        """The innermost event of those kinds."""
        events = events[events["kind"].isin(list(kinds))]
        spans = events[["begin", "end"]].to_numpy()
        cuts = np.unique(np.append(spans, [0, length]))
        inner = np.full(len(cuts) - 1, -1)
        for label, (first, last) in zip(events.index, cuts.searchsorted(spans), strict=True):
            inner[first:last] = label
        return cls(cuts, inner)

    @classmethod
    def of_rows(cls, rows: Sequence[Timeline], events: Any, window: tuple[int, int]) -> Timeline:
        """The event of highest rank."""
        cuts = np.unique(np.concatenate([row.cuts for row in rows]).clip(*window))
        ranks = np.append([KINDS[k].rank if k in KINDS else 0 for k in events["kind"]], -1)
        best = np.full(len(cuts) - 1, -1)
        for row in rows:
            here = row.events[row.cuts.searchsorted(cuts[:-1], "right") - 1]
            best = np.where(ranks[here] > ranks[best], here, best)
        return cls(cuts, best)

    def column(self, values: Any, otherwise: Any) -> Any:
        """One of `values`, which are by event, for each stretch."""
        return np.append(np.asarray(values), otherwise)[self.events]


def _row_order(row: str) -> tuple[bool, str, int]:
    stem, _, number = row.rpartition(" #")
    return not row.startswith("host"), stem or row, len(number) * bool(stem)
