"""Timing contenders side by side, so that the machine's noise falls on all alike."""

import gc
import statistics
import time
from typing import Any, NamedTuple


class Comparison(NamedTuple):
    """`seconds` are by tool. `demand` is from `limits`, and `cells` are times the steps."""

    title: str
    seconds: dict[str, float]
    demand: Any
    cells: float = 0


def side_by_side(contenders, repeats, once=None):
    """The median seconds of each contender, run in turn. Each returns None, or its own time.

    The one named `once` takes minutes, and so runs only in the first turn.
    """
    seconds = {name: [] for name in contenders}
    for turn in range(repeats):
        for name, run in contenders.items():
            if turn and name == once:
                continue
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
