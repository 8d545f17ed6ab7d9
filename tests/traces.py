"""Reading a trace's files without the package, and what must hold in any trace."""

import json
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import scripts

PTD = shutil.which("ptd", path=Path(sys.executable).parent)


def assert_messages_pair_up(events):
    """Returns each receive beside its send."""
    receives, sends = (events[events["kind"] == kind] for kind in ("receive", "send"))
    pairs = receives.merge(sends[sends["message"] > 0], on="message", suffixes=("", "_sent"))
    assert len(pairs) == len(receives) == receives["message"].nunique() > 0
    assert (pairs["end"] > pairs["begin_sent"]).all()
    for ours, theirs in (("peer", "worker_sent"), ("worker", "peer_sent"), ("bytes", "bytes_sent")):
        assert pairs[ours].tolist() == pairs[theirs].tolist()
    return pairs


def read_paraver(path):
    """Returns the events, as (row, type, label), and the communications."""
    header, *lines = path.read_text().splitlines()
    form = r"#Paraver \(\d\d/\d\d/\d{4} at \d\d:\d\d\):(\d+)_ns:(\d+)\((.*)\):1:(\d+)\((.*)\)"
    length, nodes, cpus, tasks, homes = re.fullmatch(form, header).groups()
    cpus = [int(count) for count in cpus.split(",")]
    homes = [tuple(map(int, home.split(":"))) for home in homes.split(",")]
    assert (len(cpus), len(homes)) == (int(nodes), int(tasks))
    threads = [(task, n + 1) for task, (count, _) in enumerate(homes, 1) for n in range(count)]
    node_of = [None, *(node for node, count in enumerate(cpus, 1) for _ in range(count))]
    levels, (states, values) = _levels(path.with_suffix(".row")), _labels(path.with_suffix(".pcf"))
    assert [len(levels[name]) for name in ("CPU", "NODE")] == [sum(cpus), len(cpus)]
    names = dict(zip(threads, levels["THREAD"], strict=True))

    def thread(cpu, application, task, number):
        assert application == 1
        assert node_of[cpu] == homes[task - 1][1]
        return names[task, number]

    records = [list(map(int, line.split(":"))) for line in lines]
    times = [record[5] for record in records]
    assert times == sorted(times)
    assert 0 <= times[0] <= times[-1] <= int(length)
    reached, last, events, messages = dict.fromkeys(names.values(), 0), {}, [], []
    for kind, *fields in records:
        row, rest = thread(*fields[:4]), fields[4:]
        if kind == 1:
            begin, end, state = rest
            assert reached[row] == begin < end
            assert state in states
            reached[row] = end
        elif kind == 2:
            _, number, value = rest
            last[row, number] = value
            events.append((row, number, values[number][value]))
        else:
            assert (kind, len(rest)) == (3, 10)
            assert max(rest[:2]) < min(rest[6:8]) <= int(length)
            messages.append((row, thread(*rest[2:6]), rest[8]))
    assert set(reached.values()) == {int(length)}
    assert not any(last.values())
    scripts.need(PTD, "pertalde")
    checked = subprocess.run([PTD, "comprovar", "-e", path], capture_output=True, text=True)
    assert not checked.returncode, checked.stdout + checked.stderr
    return events, messages


def _levels(path):
    levels = {}
    for part in path.read_text().strip("\n").split("\n\n"):
        title, *labels = part.splitlines()
        name, size = re.fullmatch(r"LEVEL (\w+) SIZE (\d+)", title).groups()
        assert len(labels) == int(size)
        levels[name] = labels
    return levels


def _labels(path):
    states, values = {}, {}
    for title, *lines in map(str.splitlines, path.read_text().split("\n\n\n")):
        if title == "STATES":
            states = _numbered(lines)
        elif title == "EVENT_TYPE":
            assert lines[1] == "VALUES"
            values[int(lines[0].split()[1])] = _numbered(lines[2:])
        else:
            assert title in ("DEFAULT_OPTIONS", "DEFAULT_SEMANTIC", "STATES_COLOR")
    return states, values


def _numbered(lines):
    found = {int(number): label for number, label in (line.split(" ", 1) for line in lines)}
    assert len(found) == len(lines)
    return found


def read_perfetto(path):
    """Returns the slices, and the ends of each flow. Slices must nest, and each end lie in one."""
    entries = json.loads(path.read_text())["traceEvents"]
    rows = {(e["pid"], e["tid"]) for e in entries if e["name"] == "thread_name"}
    slices, flows, stacks = [], defaultdict(dict), defaultdict(list)
    for entry in (e for e in entries if e["ph"] != "M"):
        assert (entry["pid"], entry["tid"]) in rows
        now, stack = round(entry["ts"] * 1e3), stacks[entry["tid"]]
        stack[:] = [end for end in stack if end > now]
        if entry["ph"] == "X":
            stack.append(now + round(entry["dur"] * 1e3))
            assert stack[-1] == min(stack)
            slices.append(entry)
        elif entry["ph"] in "sf":
            assert stack
            flows[entry["id"]][entry["ph"]] = now
    assert all(ends["s"] < ends["f"] for ends in flows.values())
    return slices, flows


def assert_files_hold(trace, folder):
    """Every format has all of the messages."""
    trace.to_paraver(folder / "t.prv")
    trace.to_perfetto(folder / "t.json")
    events = trace.to_dataframe()
    paired = events[(events["kind"] == "receive") & (events["message"] > 0)]
    _, messages = read_paraver(folder / "t.prv")
    assert sorted(size for *_, size in messages) == sorted(paired["bytes"])
    slices, flows = read_perfetto(folder / "t.json")
    assert (len(slices), len(flows)) == (sum(events["end"] > events["begin"]), len(paired))
