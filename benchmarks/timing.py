"""Timing contenders side by side, so that the machine's noise falls on all alike."""

import gc
import statistics
import time


def side_by_side(contenders, repeats):
    """The median seconds of each contender, run in turn. Each returns None, or its own time."""
    seconds = {name: [] for name in contenders}
    for _ in range(repeats):
        for name, run in contenders.items():
            gc.collect()
            start = time.perf_counter()
            own = run()
            seconds[name].append(own if isinstance(own, float) else time.perf_counter() - start)
    return {name: statistics.median(times) for name, times in seconds.items()}


def row(*cells):
    """One line of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))
