"""Adding up a trace: where each worker's time went, and how fast each kernel ran."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hpcarrays.tracing.event_log import EventLog
from hpcarrays.tracing.kinds import ACCOUNTS, COMPUTE, IDLE, KERNELS, KINDS, OTHER
from hpcarrays.tracing.timeline import Timeline


@dataclass(frozen=True)
class Accounts:
    """The totals of a trace, from which its summary is written.

    They cover `window`: from the first work to the last, or to where a buffer was full.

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
    by_kind: pd.DataFrame
    kernels: pd.DataFrame
    hidden: float | None

    @property
    def seconds(self) -> float:
        return (self.window[1] - self.window[0]) / 1e9

    @property
    def by_account(self) -> pd.DataFrame:
        """Each worker's seconds of computing, of other work, of waiting and of idleness."""
        accounts = self.by_kind.T.groupby(lambda k: KINDS[k].account if k in KINDS else k).sum().T
        return accounts[list(ACCOUNTS)]

    @property
    def busy(self) -> pd.Series:
        """Each worker's seconds of computing and other work together."""
        return self.by_account[[COMPUTE, OTHER]].sum(axis=1)


def work_window(log: EventLog) -> tuple[int, int] | None:
    """The times from the first work to the last, or to where a buffer was full."""
    events, workers = log.events, [member.name for member in log.members if member.works]
    work = events[
        events["kind"].isin(list(KINDS.keys() - {"cut"})) & events["worker"].isin(workers)
    ]
    if work.empty:
        return None
    begin, end = work["begin"].min(), min(work["end"].max(), *_cuts(events), log.length)
    return (int(begin), int(end)) if begin < end else None


def accounts_of(log: EventLog) -> Accounts | None:
    """Book each moment of each worker to one kind of event. None if no work was recorded."""
    if not (window := work_window(log)):
        return None
    events, rows = log.events, defaultdict(list)
    for member, _, own in log.rows():
        if member.works:
            rows[member.name].append(Timeline.of_row(own, log.length))
    lines = {name: Timeline.of_rows(own, events, window) for name, own in rows.items()}
    booked, by_kind = np.zeros(len(events) + 1), {}
    for name, line in lines.items():
        seconds = np.diff(line.cuts) / 1e9
        np.add.at(booked, line.events, seconds)
        by_kind[name] = pd.Series(seconds).groupby(line.column(events["kind"], IDLE)).sum()
    table = pd.DataFrame(by_kind).reindex([*KINDS, IDLE]).fillna(0).T
    kernels = _kernels(log, events.assign(seconds=booked[:-1]), window)
    return Accounts(window, table, kernels, _hidden(log, lines, window))


def _cuts(events: pd.DataFrame) -> pd.Series:
    return events.loc[events["kind"] == "cut", "begin"]


def _kernels(log: EventLog, events: pd.DataFrame, window: tuple[int, int]) -> pd.DataFrame:
    """The table `Accounts.kernels`.

    A device's events have the name of the kernel that queued them.
    """
    events = events[events["kind"].isin([*KERNELS, "device"]) & (events["begin"] < window[1])]
    rates = {member.name: member.bandwidths for member in log.members}
    pairs = zip(events["worker"], events["backend"], strict=True)
    events = events.assign(
        calls=events["kind"] != "device",
        bandwidth=np.array([rates[worker].get(backend, np.nan) for worker, backend in pairs]),
    )
    totals = dict.fromkeys(("calls", "seconds", "cells", "bytes"), "sum") | {"bandwidth": "mean"}
    table = events.groupby(["name", "backend"]).agg(totals)
    return table[table["cells"] * table["seconds"] > 0].sort_values("seconds", ascending=False)


def _hidden(log: EventLog, lines: dict[str, Timeline], window: tuple[int, int]) -> float | None:
    """The share of the halos' time in transit during which their receivers were busy."""
    messages = log.messages()
    messages = messages[(messages["name"] != "collective") & (messages["end"] <= window[1])]
    busy = [k in KINDS and KINDS[k].account in (COMPUTE, OTHER) for k in log.events["kind"]]
    hidden = total = 0.0
    for name, own in messages[messages["worker"].isin(list(lines))].groupby("worker"):
        line = lines[name]
        so_far = np.append(0, np.cumsum(np.diff(line.cuts) * line.column(busy, False)))
        sent, received = (np.interp(own[c], line.cuts, so_far) for c in ("begin_sent", "end"))
        hidden += (own["bytes"] * (received - sent) / (own["end"] - own["begin_sent"])).sum()
        total += own["bytes"].sum()
    return hidden / total if total else None
