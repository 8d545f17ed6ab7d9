"""Choosing a back end by name."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from hpcarrays.backends.kernel import Kernel, Problem
from hpcarrays.backends.reference import NumpyKernel
from hpcarrays.errors import BadTypeError, BadValueError, UnavailableError
from hpcarrays.stencils.expression import Apply, Program
from hpcarrays.stencils.operations import TRANSCENDENTAL

_NAMES = ("auto", "cpu", "numpy")
_PLANNED = ("cuda", "opencl")


def check_backend(name: object, arrays: Iterable[Any]) -> str:
    """The back end that `name` means, if it can run on arrays of these types."""
    word = name.lower() if isinstance(name, str) else None
    if word in _PLANNED:
        raise UnavailableError(f"This version has no {word} back end. Use 'cpu'.")
    if word not in _NAMES:
        raise BadValueError(f"Unknown backend {name!r}. Use one of {', '.join(map(repr, _NAMES))}.")
    for array in arrays:
        if not isinstance(array, np.ndarray):
            kind = f"{type(array).__module__}.{type(array).__name__}"
            raise BadTypeError(f"Stencils run on NumPy data, not on {kind}. Convert it first.")
    return word


def make_kernel(problem: Problem, backend: str) -> Kernel:
    if backend != "numpy":
        from hpcarrays.backends.cpu.kernel import CpuKernel

        try:
            return CpuKernel(problem)
        except UnavailableError as error:
            if backend != "auto":
                raise
            _warn_once(f"Stencils run on the 'numpy' back end, which is far slower. {error}")
    return NumpyKernel(problem)


def seconds_per_cell(program: Program, backend: str) -> float:
    """A rough time for one step of one cell on one core."""
    operations = sum(
        200 if node.op in TRANSCENDENTAL and backend != "numpy" else 1
        for node in program.nodes
        if isinstance(node, Apply)
    )
    width = max(np.dtype(dtype).itemsize for dtype in program.dtypes)
    return (operations + 6) * width * (2e-10 if backend == "numpy" else 3e-12)


@functools.cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=4)
