"""Broken rules. They go to a file, as an error in a destructor or on a worker may reach no test."""

import os
import traceback


class Fault(AssertionError):
    """On a GPU this would be an error, a hang, or a wrong result now and then."""


def report(message):
    """Log a fault with the calls that led to it, and return the error to raise."""
    calls = "".join(traceback.format_stack(limit=16)[:-1])
    with open(os.environ["HOST_CUDA_FAULTS"], "a") as log:
        log.write(f"CUDA fault in process {os.getpid()}: {message}\n{calls}\n")
    return Fault(message)


def require(condition, message):
    if not condition:
        raise report(message)


def take():
    """The faults of all processes since the last call, as text."""
    with open(os.environ["HOST_CUDA_FAULTS"], "a+") as log:
        log.seek(0)
        if text := log.read():
            log.truncate(0)
    return text
