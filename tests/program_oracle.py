"""The loop that a program means, run by NumPy, and a comparison with it."""

import copy
import inspect

import numpy as np

import hpcarrays as ha


def loop(function, args, steps):
    args = copy.deepcopy(list(args))
    parameter = inspect.signature(function).parameters.get("step")
    takes_step = parameter and parameter.kind is parameter.KEYWORD_ONLY
    with np.errstate(all="ignore"):
        for step in range(steps):
            new = function(*args, step=step) if takes_step else function(*args)
            if new is not None:
                new = new if isinstance(new, tuple) else (new,)
                args[: len(new)] = new
    return dict(by_name(dict(zip(inspect.signature(function).parameters, args, strict=False))))


def by_name(values, prefix=""):
    for key, value in values.items() if isinstance(values, dict) else enumerate(values):
        if isinstance(value, dict | list | tuple):
            yield from by_name(value, f"{prefix}{key}_")
        else:
            yield f"{prefix}{key}", value


def assert_close(got, wanted, name=""):
    got, wanted = np.asarray(got), np.asarray(wanted)
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), name
    if got.dtype.kind not in "fc":
        np.testing.assert_array_equal(got, wanted, name)
        return
    rounding = 1000 * np.finfo(got.dtype).eps
    size = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    np.testing.assert_allclose(got, wanted, rounding, rounding * size, err_msg=name)


def simulated(function, args, steps, **options):
    result = ha.Simulation(ha.program(function), *args, **options).run_to(steps)
    return {name: array.values for name, array in result.items()}


def check(function, *args, steps=5, chunks=(), backend="cpu"):
    """The run equals the loop, changes just what that does, and has the same bits in any chunks."""
    first, wanted = loop(function, args, 0), loop(function, args, steps)
    got = simulated(function, args, steps, backend=backend)
    for name, value in wanted.items():
        if name in got:
            assert_close(got[name], value, name)
        elif not callable(value):
            np.testing.assert_array_equal(value, first[name], f"{name} is not in the result")
    for each in chunks:
        cut = simulated(function, args, steps, backend=backend, chunks=each)
        for name, array in got.items():
            assert cut[name].tobytes() == array.tobytes(), f"{name} differs in chunks of {each}"
    return got
