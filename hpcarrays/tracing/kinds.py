"""The kinds of event, and how each is booked and shown."""

from __future__ import annotations

from typing import NamedTuple

COMPUTE, OTHER, WAITING, IDLE = ACCOUNTS = ("compute", "other", "waiting", "idle")


class Kind(NamedTuple):
    """Where a worker's rows do different things at once, the highest `rank` is booked."""

    account: str
    rank: int
    paraver_state: int
    colour: str


KINDS = {
    "device": Kind(COMPUTE, 6, 1, "#1b4f8a"),
    "border": Kind(COMPUTE, 5, 1, "#e69f00"),
    "interior": Kind(COMPUTE, 5, 1, "#56b4e9"),
    "kernel": Kind(COMPUTE, 5, 1, "#2c7fb8"),
    "compile": Kind(OTHER, 4, 15, "#8c6d31"),
    "allocate": Kind(OTHER, 4, 15, "#bcbd22"),
    "launch": Kind(OTHER, 4, 15, "#9467bd"),
    "pack": Kind(OTHER, 4, 17, "#009e73"),
    "post": Kind(OTHER, 4, 10, "#7fcdbb"),
    "upload": Kind(OTHER, 4, 17, "#cc79a7"),
    "download": Kind(OTHER, 4, 17, "#f4a6c6"),
    "checkpoint": Kind(OTHER, 4, 12, "#5b5b5b"),
    # The host waits for a device, which is computing even if its kernels are not ours.
    "sync": Kind(COMPUTE, 3, 5, "#c6dbef"),
    "task": Kind(COMPUTE, 3, 1, "#9ecae1"),
    "wait": Kind(WAITING, 2, 3, "#d62728"),
    "reduce": Kind(WAITING, 2, 13, "#ff9896"),
    "run": Kind(OTHER, 1, 15, "#d9d9d9"),
    "cut": Kind(IDLE, 0, 14, "#000000"),
}
"""Those that a row can be busy with. A region only names what happens inside it."""

KERNELS = ("border", "interior", "kernel")
INSTANTS = ("send", "receive")
REGION = "region"


def printable(name: str) -> str:
    """On one line, and with nothing that a terminal would obey."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in name)
