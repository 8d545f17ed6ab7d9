"""The made-up GPUs, and which of them this process sees and uses.

An index counts the machine's GPUs, as NVML does. An ordinal counts the visible ones, as CUDA does.
"""

import os
import threading
import uuid

NAME = "Host stand-in"
MEMORY = 2**31
VERSION = 13000
MAX_THREADS, SHARED_BYTES, MULTIPROCESSORS = 1024, 48 * 1024, 2

ATTRIBUTES = {
    1: MAX_THREADS,
    8: SHARED_BYTES,
    10: 32,  # the threads in a warp
    16: MULTIPROCESSORS,
    41: 1,  # unified addressing
    75: 9,  # the compute capability, with 76
    76: 0,
}
"""By CUDA's numbers. All others are 0."""

with_context = set()
"""The indices of the GPUs that this process has used."""

_visible = None


class _Thread(threading.local):
    def __init__(self):
        self.contexts = []  # a stack of ordinals, whose last is the current one


_thread = _Thread()


def count():
    return int(os.environ["HOST_CUDA_DEVICES"])


def uuid_of(index):
    return uuid.UUID(int=0xC0DA << 112 | index)


def name_of(index):
    return f"GPU-{uuid_of(index)}"


def is_initialised():
    return _visible is not None


def visible():
    """Their indices. As in CUDA, the first call reads the list, and later changes come too late."""
    global _visible
    if _visible is None:
        known = {name: i for i in range(count()) for name in (str(i), name_of(i))}
        every = ",".join(map(str, range(count())))
        found = []
        for entry in os.environ.get("CUDA_VISIBLE_DEVICES", every).split(","):
            if entry.strip() not in known:
                break
            found.append(known[entry.strip()])
        _visible = found
    return _visible


def current():
    """The ordinal of this thread's GPU."""
    return _thread.contexts[-1] if _thread.contexts else 0


def has_current():
    return bool(_thread.contexts)


def use(ordinal=None):
    """Give this thread a context on a GPU, by default its current one, and return the ordinal."""
    ordinal = current() if ordinal is None else ordinal
    with_context.add(visible()[ordinal])
    _thread.contexts[-1:] = [ordinal]
    return ordinal


def push(ordinal):
    _thread.contexts.append(ordinal)


def pop():
    return _thread.contexts.pop()
