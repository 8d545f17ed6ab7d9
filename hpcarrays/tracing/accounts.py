"""Where each worker's time went."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hpcarrays.tracing.kinds import ACCOUNTS, COMPUTE, IDLE, KERNELS, KINDS, OTHER
from hpcarrays.tracing.record import Record, Timeline


@dataclass(frozen=True)
class Accounts:
    """They cover `window`: from the first work to the last, or to where a buffer was full.

    Attributes
    ----------
    by_kind
        Seconds, for each worker and each kind of event, and idle.
    kernels
        For each name and back end: calls, and the workers' seconds, cells and bytes together, and
        the mean of their bandwidths.
    hidden
        The share of a halo's journey in which its receiver was busy, weighted by bytes.
    """

    window: tuple[int, int]
    by_kind: Any
    kernels: Any
    hidden: float | None

    @property
    def seconds(self) -> float:
        return (self.window[1] - self.window[0]) / 1e9

    @property
    def by_account(self) -> Any:
        accounts = self.by_kind.T.groupby(lambda k: KINDS[k].account if k in KINDS else k).sum().T
        return accounts[list(ACCOUNTS)]

    @property
    def busy(self) -> Any:
        return self.by_account[[COMPUTE, OTHER]].sum(axis=1)


def work_window(record: Record) -> tuple[int, int] | None:
    events, workers = record.events, [member.name for member in record.members if member.works]
    work = events[
        events["kind"].isin(list(KINDS.keys() - {"cut"})) & events["worker"].isin(workers)
    ]
    if work.empty:
        return None
    begin, end = work["begin"].min(), min(work["end"].max(), *_cuts(events), record.length)
    return (int(begin), int(end)) if begin < end else None


def accounts_of(record: Record) -> Accounts | None:
    """None if no work was recorded."""
    if not (window := work_window(record)):
        return None
    events, rows = record.events, defaultdict(list)
    for member, _, own in record.rows():
        if member.works:
            rows[member.name].append(Timeline.of_row(own, record.length))
    lines = {name: Timeline.of_rows(own, events, window) for name, own in rows.items()}
    booked, by_kind = np.zeros(len(events) + 1), {}
    for name, line in lines.items():
        seconds = np.diff(line.cuts) / 1e9
        np.add.at(booked, line.events, seconds)
        by_kind[name] = pd.Series(seconds).groupby(line.column(events["kind"], IDLE)).sum()
    table = pd.DataFrame(by_kind).reindex([*KINDS, IDLE]).fillna(0).T
    kernels = _kernels(record, events.assign(seconds=booked[:-1]), window)
    return Accounts(window, table, kernels, _hidden(record, lines, window))


def _cuts(events: Any) -> Any:
    return events.loc[events["kind"] == "cut", "begin"]


def _kernels(record: Record, events: Any, window: tuple[int, int]) -> Any:
    """A device's events have the name of the kernel that queued them."""
    events = events[events["kind"].isin([*KERNELS, "device"]) & (events["begin"] < window[1])]
    rates = {member.name: member.bandwidths for member in record.members}
    pairs = zip(events["worker"], events["backend"], strict=True)
    events = events.assign(
        calls=events["kind"] != "device",
        bandwidth=np.array([rates[worker].get(backend, np.nan) for worker, backend in pairs]),
    )
    totals = dict.fromkeys(("calls", "seconds", "cells", "bytes"), "sum") | {"bandwidth": "mean"}
    table = events.groupby(["name", "backend"]).agg(totals)
    return table[table["cells"] * table["seconds"] > 0].sort_values("seconds", ascending=False)


def _hidden(record: Record, lines: dict[str, Timeline], window: tuple[int, int]) -> float | None:
    messages = record.messages()
    messages = messages[(messages["name"] != "collective") & (messages["end"] <= window[1])]
    busy = [k in KINDS and KINDS[k].account in (COMPUTE, OTHER) for k in record.events["kind"]]
    hidden = total = 0.0
    for name, own in messages[messages["worker"].isin(list(lines))].groupby("worker"):
        line = lines[name]
        so_far = np.append(0, np.cumsum(np.diff(line.cuts) * line.column(busy, False)))
        sent, received = (np.interp(own[c], line.cuts, so_far) for c in ("begin_sent", "end"))
        hidden += (own["bytes"] * (received - sent) / (own["end"] - own["begin_sent"])).sum()
        total += own["bytes"].sum()
    return hidden / total if total else None
