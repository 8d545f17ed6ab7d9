"""Writing a trace as Paraver's three files.

A worker is a task, and each of its rows a thread on a CPU of its own.
"""

from __future__ import annotations

import datetime
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from hpcarrays.tracing.event_log import EventLog
from hpcarrays.tracing.kinds import KINDS, REGION, printable
from hpcarrays.tracing.timeline import Timeline

_STATES = {
    0: ("Idle", "117,195,255"),
    1: ("Running", "0,0,255"),
    3: ("Waiting a message", "255,0,0"),
    5: ("Synchronization", "179,0,0"),
    10: ("Immediate Send", "235,0,0"),
    12: ("I/O", "172,174,41"),
    13: ("Group Communication", "255,144,26"),
    14: ("Tracing Disabled", "2,255,177"),
    15: ("Others", "192,224,0"),
    17: ("Memory transfer", "255,0,96"),
}
_OPTIONS = (
    "DEFAULT_OPTIONS\n\nLEVEL THREAD\nUNITS NANOSEC\nLOOK_BACK 100\nSPEED 1\nFLAG_ICONS ENABLED\n"
    "NUM_OF_STATE_COLORS 1000\nYMAX_SCALE 37\n\n\nDEFAULT_SEMANTIC\n\nTHREAD_FUNC State As Is"
)


class _EventType(NamedTuple):
    """A type of event. It shows the innermost event of `kinds`, by the value of its `column`."""

    number: int
    title: str
    kinds: Sequence[str]
    column: str
    values: Mapping[str, int]


def paraver_files(log: EventLog) -> dict[str, Iterator[str]]:
    """The lines of the .prv, .pcf and .row files, by suffix."""
    hosts = list(dict.fromkeys(member.host for member in log.members))
    rows, types = log.rows(), _types(log.events)
    tasks = {member.name: number for number, member in enumerate(log.members, 1)}
    # CPUs are numbered node by node.
    by_node = sorted(rows, key=lambda row: hosts.index(row[0].host))
    cpus = {(member.name, row): cpu for cpu, (member, row, _) in enumerate(by_node, 1)}
    threads: Counter[str] = Counter()
    ids = {}
    for member, row, _ in rows:
        threads[member.name] += 1
        ids[member.name, row] = f"{cpus[member.name, row]}:1:{tasks[member.name]}"
        ids[member.name, row] += f":{threads[member.name]}"

    sizes = Counter(member.host for member, _, _ in rows)
    nodes = ",".join(str(sizes[host]) for host in hosts)
    homes = ",".join(f"{threads[m.name]}:{hosts.index(m.host) + 1}" for m in log.members)
    date = datetime.datetime.fromisoformat(log.started).strftime("%d/%m/%Y at %H:%M")
    header = f"#Paraver ({date}):{log.length}_ns:{len(hosts)}({nodes}):1:{len(tasks)}({homes})"
    records = [*_states(log, ids), *_events(log, ids, types), *_lines(log, ids)]
    records.sort(key=lambda pair: pair[0])
    levels = {
        "CPU": [f"{member.name}: {row}" for member, row, _ in by_node],
        "NODE": hosts,
        "TASK": list(tasks),
        "THREAD": [f"{member.name}: {row}" for member, row, _ in rows],
    }
    return {
        ".prv": itertools.chain([header], (line for _, line in records)),
        ".pcf": _configuration(types),
        ".row": (
            line and _label(line)
            for level, names in levels.items()
            for line in (f"LEVEL {level} SIZE {len(names)}", *names, "")
        ),
    }


def _types(events: pd.DataFrame) -> list[_EventType]:
    def numbered(number: int, title: str, kinds: Sequence[str], column: str) -> _EventType:
        names = events.loc[events["kind"].isin(kinds), column].unique()
        return _EventType(
            number, title, kinds, column, {name: n for n, name in enumerate(names, 1)}
        )

    # These three have the numbers and values that Extrae gives an accelerator's events.
    extrae = {
        65000001: ("Accelerator launch", {"launch": 1, "device": 2}),
        65000002: ("Accelerator data", {"allocate": 5, "upload": 7, "download": 8}),
        65000003: ("Accelerator other", {"sync": 16}),
    }
    return [
        *(
            _EventType(n, title, list(values), "kind", values)
            for n, (title, values) in extrae.items()
        ),
        numbered(91000001, "Activity", list(KINDS), "kind"),
        numbered(91000002, "Name", list(KINDS), "name"),
        numbered(91000003, "Region", [REGION], "name"),
    ]


def _states(log: EventLog, ids: Mapping[tuple[str, str], str]) -> Iterator[tuple[int, str]]:
    states = [KINDS[k].paraver_state if k in KINDS else 0 for k in log.events["kind"]]
    for member, row, events in log.rows():
        line = Timeline.of_row(events, log.length)
        values = line.column(np.array(states, int), 0)
        changes = np.flatnonzero(np.diff(values, prepend=-1))
        cuts = [*line.cuts[changes].tolist(), log.length]
        for (begin, end), state in zip(itertools.pairwise(cuts), values[changes], strict=True):
            yield begin, f"1:{ids[member.name, row]}:{begin}:{end}:{state}"


def _events(
    log: EventLog, ids: Mapping[tuple[str, str], str], types: Sequence[_EventType]
) -> Iterator[tuple[int, str]]:
    rows = log.rows()
    for each in types:
        values = log.events[each.column].map(each.values).fillna(0).to_numpy(int)
        for member, row, events in rows:
            line = Timeline.of_row(events, log.length, each.kinds)
            shown = np.append(line.column(values, 0), 0)
            changes = np.flatnonzero(np.diff(line.events, prepend=-1, append=-1))
            for time, value in zip(line.cuts[changes].tolist(), shown[changes], strict=True):
                yield time, f"2:{ids[member.name, row]}:{time}:{each.number}:{value}"


def _lines(log: EventLog, ids: Mapping[tuple[str, str], str]) -> Iterator[tuple[int, str]]:
    """Paraver's communication records. The tag is 1 for halos and chunks, and 2 for collectives."""
    for m in log.messages().itertuples():
        sender = f"{ids[m.worker_sent, m.row_sent]}:{m.begin_sent}:{m.begin_sent}"
        receiver = f"{ids[m.worker, m.row]}:{m.end}:{m.end}"
        yield m.begin_sent, f"3:{sender}:{receiver}:{m.bytes}:{1 + (m.name == 'collective')}"


def _configuration(types: Sequence[_EventType]) -> Iterator[str]:
    yield from (_OPTIONS, "", "", "STATES")
    yield from (f"{number} {name}" for number, (name, _) in _STATES.items())
    yield from ("", "", "STATES_COLOR")
    yield from (f"{number} {{{colour}}}" for number, (_, colour) in _STATES.items())
    for each in types:
        yield from ("", "", "EVENT_TYPE", f"0 {each.number} {each.title}", "VALUES", "0 End")
        for name, value in each.values.items():
            yield f"{value} {_label(name)}"


def _label(name: str) -> str:
    """A name as one line of ASCII, which is all that readers of these files take."""
    return (printable(name).strip() or repr(name)).encode("ascii", "backslashreplace").decode()
