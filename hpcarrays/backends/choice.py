"""Choosing a back end by name."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from hpcarrays.backends.kernel import Kernel, Problem
from hpcarrays.backends.reference import NumpyKernel
from hpcarrays.errors import BadTypeError, BadValueError, UnavailableError
from hpcarrays.ir.arithmetic import TRANSCENDENTAL
from hpcarrays.ir.formula import Apply, Formula

T = TypeVar("T")

_NAMES = ("auto", "cpu", "cuda", "opencl", "numpy")


def check_backend(name: object, arrays: Sequence[Any], on_gpu_workers: Callable[[], bool]) -> str:
    """The back end that `name` means for arrays of these types. "auto" stays so on processors."""
    word = name.lower() if isinstance(name, str) else ""
    if word not in _NAMES and not word.startswith("opencl:"):
        raise BadValueError(
            f"Unknown backend {name!r}. Use one of {', '.join(map(repr, _NAMES))}, or "
            "'opencl:' and a device's index or name."
        )
    others = {type(array) for array in arrays if not isinstance(array, np.ndarray)}
    if word == "auto" and (others or on_gpu_workers()):
        word = "cuda"
    for kind in others:
        if kind.__module__.partition(".")[0] != "cupy":
            raise BadTypeError(
                f"Stencils run on NumPy and CuPy data, not on {kind.__module__}.{kind.__name__}. "
                "Convert it first."
            )
        if word != "cuda":
            raise BadTypeError(
                f"The {word} back end cannot read CuPy data. Use 'cuda', or cupy.asnumpy first."
            )
    return word


def is_on_device(backend: str) -> bool:
    return backend.startswith(("cuda", "opencl"))


def make_kernel(problem: Problem, backend: str) -> Kernel:
    if is_on_device(backend):
        from hpcarrays.backends.gpu.sweep.kernel import GpuKernel

        return GpuKernel(problem, backend)

    def compiled() -> Kernel:
        from hpcarrays.backends.cpu.sweep.kernel import CpuKernel

        return CpuKernel(problem)

    return with_fallback(backend, compiled, lambda: NumpyKernel(problem))


def with_fallback(backend: str, compiled: Callable[[], T], plain: Callable[[], T]) -> T:
    """On a processor, "auto" does without a compiler if it must."""
    if backend != "numpy":
        try:
            return compiled()
        except UnavailableError as error:
            if backend != "auto":
                raise
            _warn_once(f"Stencils run on the 'numpy' back end, which is far slower. {error}")
    return plain()


def rough_seconds(formula: Formula, backend: str) -> tuple[float, float]:
    """For one step of one cell, and to make one byte of a new chunk, on one core or one GPU."""
    operations = sum(
        200 if node.op in TRANSCENDENTAL and backend != "numpy" else 1
        for node in formula.nodes
        if isinstance(node, Apply)
    )
    work = (operations + 6) * max(np.dtype(dtype).itemsize for dtype in formula.dtypes)
    if is_on_device(backend):
        return work * 5e-14, 2e-12
    return work * (2e-10 if backend == "numpy" else 3e-12), 3e-10


@functools.cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=5)
