"""The kinds of event, and how each is booked and shown."""

from __future__ import annotations

from typing import NamedTuple

COMPUTE, OTHER, WAITING, IDLE = ACCOUNTS = ("compute", "other", "waiting", "idle")


class EventKind(NamedTuple):
    """How one kind of event is booked in the summary, and shown in Paraver and in pictures.

    Where a worker's rows do different things at once, the highest `rank` is booked.
    """

    account: str
    rank: int
    paraver_state: int
    colour: str


KINDS = {
    "device": EventKind(COMPUTE, 6, 1, "#1b4f8a"),
    "border": EventKind(COMPUTE, 5, 1, "#e69f00"),
    "interior": EventKind(COMPUTE, 5, 1, "#56b4e9"),
    "kernel": EventKind(COMPUTE, 5, 1, "#2c7fb8"),
    "compile": EventKind(OTHER, 4, 15, "#8c6d31"),
    "allocate": EventKind(OTHER, 4, 15, "#bcbd22"),
    "launch": EventKind(OTHER, 4, 15, "#9467bd"),
    "pack": EventKind(OTHER, 4, 17, "#009e73"),
    "post": EventKind(OTHER, 4, 10, "#7fcdbb"),
    "upload": EventKind(OTHER, 4, 17, "#cc79a7"),
    "download": EventKind(OTHER, 4, 17, "#f4a6c6"),
    "checkpoint": EventKind(OTHER, 4, 12, "#5b5b5b"),
    # The host waits for a device, which is computing even if its kernels are not ours.
    "sync": EventKind(COMPUTE, 3, 5, "#c6dbef"),
    "task": EventKind(COMPUTE, 3, 1, "#9ecae1"),
    "wait": EventKind(WAITING, 2, 3, "#d62728"),
    "reduce": EventKind(WAITING, 2, 13, "#ff9896"),
    "run": EventKind(OTHER, 1, 15, "#d9d9d9"),
    "cut": EventKind(IDLE, 0, 14, "#000000"),
}
"""Those that a row can be busy with. A region only names what happens inside it."""

KERNELS = ("border", "interior", "kernel")
INSTANTS = ("send", "receive")
REGION = "region"


def printable(name: str) -> str:
    """Escape a name, so that it is on one line and has nothing that a terminal would obey."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in name)
