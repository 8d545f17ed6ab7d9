"""Noticing that a function has drawn a random number."""

from __future__ import annotations

import contextlib
import pickle
import random
import sys
from collections.abc import Callable, Iterator


def generator_states(function: Callable[..., object]) -> list[object]:
    """The states of the global generators, and of those that `function` has a name for."""
    named = list(_named_by(function))
    states: list[object] = [each.getstate() for each in named if type(each) is random.Random]
    states.append(random.getstate())
    # Whoever draws from NumPy's has loaded that module, which takes 10 ms.
    if module := sys.modules.get("numpy.random"):
        kinds = module.Generator, module.RandomState
        states += [pickle.dumps(each) for each in named if isinstance(each, kinds)]
        states.append(pickle.dumps(module.get_state(legacy=False)))
    return states


def _named_by(function: Callable[..., object]) -> Iterator[object]:
    if code := getattr(function, "__code__", None):
        yield from map(function.__globals__.get, code.co_names)
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # It is not yet assigned.
                yield cell.cell_contents
