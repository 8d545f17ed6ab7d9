"""Made-up buffers, whose clocks and figures are known."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import traces

import hpcarrays as ha
from hpcarrays.tracing.clocks import Ping
from hpcarrays.tracing.merge import merge
from hpcarrays.tracing.process_buffer import BufferedEvent, ProcessBuffer
from hpcarrays.tracing.recording import Place

MS = 10**6
HOST, STREAM = Place(None, "host", 1), Place(None, "cuda main stream", 1)
STORED = Path(__file__).parent / "stored" / "format-1.json"


def event(kind, begin, end, name="k", place=HOST, cells=0, size=0, detail=""):
    return BufferedEvent(place, kind, name, int(begin * MS), int(end * MS), cells, size, detail)


def message(kind, at, key):
    return event(kind, at, at, "halos", size=100, detail=("?", key))


def trace_of(*workers, length=100, pings=None):
    buffers = [ProcessBuffer([], 0, 0, "front")]
    for n, events in enumerate(workers):
        rates = {"cpu": 8e9, "cuda": 8e9}
        buffers.append(
            ProcessBuffer(events, 0, 0, f"n{n % 2}", rates, f"w{n}", pings[n] if pings else ())
        )
    trace = ha.Trace()
    trace._finished = merge(buffers, (0, length * MS), "2026-01-02T03:04:05", [])
    return trace


def figures(trace, title):
    line = re.search(f"^{re.escape(title)} (.*)", trace.summary(), re.MULTILINE)[1]
    return [float(number) for number in re.findall(r"\d[\d.]*", line)]


def test_the_figures_of_two_unequal_workers():
    kernel = {"cells": 40 * MS, "size": 320 * MS, "detail": "cpu"}
    trace = trace_of(
        [event("kernel", 0, 80, **kernel), event("compile", 10, 20), message("send", 40, 1)],
        [
            event("kernel", 20, 50, **kernel),
            event("wait", 50, 100),
            message("receive", 80, 1),
            event("region", 0, 100),
        ],
    )
    assert figures(trace, "w0") == [70, 70, 10, 10, 0, 0, 20, 20]
    assert figures(trace, "w1") == [30, 30, 0, 0, 50, 50, 20, 20]
    assert figures(trace, "load balance") == [69]
    assert figures(trace, "communication efficiency") == [80]
    assert figures(trace, "communication hidden") == [25]
    assert figures(trace, "k (cpu)") == [2, 100, 0.8, 80, 8]
    assert "Largest loss: uneven work, 25.0 ms a worker (25%).\nTry: w0 has" in trace.summary()


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("wait", "waiting for messages"),
        ("region", "idle workers"),
        ("compile", "compiling"),
        ("checkpoint", "checkpoints"),
        ("upload", "copies to and from"),
        ("run", "set-up"),
    ],
)
def test_the_largest_loss(kind, words):
    events = [event("kernel", 0, 50), event(kind, 50, 90), event("pack", 90, 100)]
    assert re.search(f"loss: {words}.*40%.*\nTry: .*$", trace_of(events, events).summary())


def test_work_on_a_device_is_compute_while_the_host_does_anything_else():
    trace = trace_of(
        [
            event("kernel", 0, 2, cells=90 * MS, detail="cuda"),
            event("launch", 0, 2),
            event("device", 2, 92, place=STREAM, detail="cuda"),
            event("wait", 10, 100),
        ]
    )
    assert figures(trace, "w0") == [90, 90, 2, 2, 8, 8, 0, 0]
    assert figures(trace, "k (cuda)") == [1, 90, 1]


@pytest.mark.parametrize("seed", range(4))
def test_clocks_that_drift_are_put_right_to_the_links_latency(seed, tmp_path):
    """Pings take milliseconds, and messages 20 µs."""
    rng, count = np.random.default_rng(seed), 5
    offsets, rates = rng.uniform(-1e7, 1e7, count), 1 + rng.uniform(-1e-4, 1e-4, count)

    def read(n, time):
        return offsets[n] + rates[n] * time

    workers, true = [[] for _ in range(count)], []
    for key, sent in enumerate(np.linspace(100, 9900, 600)):
        a, b = rng.permutation(count)[:2]
        true.append(0.02 + rng.exponential(0.02))
        for n, kind, at in ((a, "send", sent), (b, "receive", sent + true[-1])):
            workers[n] += [event("wait", read(n, at - 1), read(n, at + 1))]
            workers[n] += [message(kind, read(n, at), key)]
    pings = [
        [Ping(t * MS, int(read(n, t + rng.uniform(0, 4)) * MS), (t + 4) * MS) for t in (0, 9990)]
        for n in range(count)
    ]
    trace = trace_of(*workers, length=10_000, pings=pings)
    pairs = traces.assert_messages_pair_up(trace.to_dataframe())
    np.testing.assert_allclose((pairs["end"] - pairs["begin_sent"]) * 1e3, true, atol=0.06)
    assert "jumped" not in trace.summary()
    traces.assert_files_hold(trace, tmp_path)


def test_a_clock_that_jumps_is_reported():
    def ends(first, second):
        return [
            message(kind, at, (at // 10, (kind == "send") == first))
            for at in (10, 50, 90)
            for kind, at in (("send", at + 2 + second * (at == 50)), ("receive", at + 3))
        ]

    trace = trace_of(ends(True, 6), ends(False, 6))
    traces.assert_messages_pair_up(trace.to_dataframe())
    assert "A clock jumped" in trace.summary()


def test_a_stored_trace_opens_whole():
    entries = json.loads(STORED.read_text())["traceEvents"]
    trace = ha.Trace.open(STORED)
    events = trace.to_dataframe()
    assert events["name"].tolist() == [e["name"] for e in entries if e["ph"] in "Xi"]
    assert events["cells"].sum() == 2 * 60 * 50
    traces.assert_messages_pair_up(events)
    assert "GB/s" in trace.summary()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda text: text[:-40], "not a whole trace"),
        (lambda text: "[]", "not a whole trace"),
        (lambda text: text.replace('"dur":', '"dur":9999', 1), "outside it"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "Upgrade"),
    ],
)
def test_a_file_that_is_no_trace(tmp_path, change, words):
    (tmp_path / "t.json").write_text(change(STORED.read_text()))
    with pytest.raises(ha.HpcArraysError, match=words):
        ha.Trace.open(tmp_path / "t.json")
