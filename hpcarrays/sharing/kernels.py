"""The user's kernel, in its version for each kind of device, and the arrays that it gets there."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from dask.utils import funcname, has_keyword

from hpcarrays.backends.gpu.registry import open_device
from hpcarrays.errors import BadTypeError, BadValueError
from hpcarrays.grid.box import Box
from hpcarrays.sharing.reading import shown, slices_of
from hpcarrays.tracing.recording import span

KINDS = ("cpu", "cuda", "opencl")


class Outcome(NamedTuple):
    """A box of the output on the host, and the seconds that its device was busy with it."""

    array: Any
    seconds: float


@dataclass(frozen=True)
class Kernel:
    """If the user has `chosen` the `dtype`, results are cast to it whatever that loses."""

    versions: Mapping[str, Callable[..., Any]]
    dtype: np.dtype[Any]
    chosen: bool

    @property
    def name(self) -> str:
        return str(funcname(next(iter(self.versions.values()))))

    def __call__(self, kind: str, box: Box, *parts: Any) -> Any:
        """The result stays where it is."""
        function = self.versions[kind]
        with span("kernel", self.name, 0, box.size, "" if kind == "cpu" else kind):
            result = function(
                *parts, **{"box": slices_of(box)} if has_keyword(function, "box") else {}
            )
        title = f"For the output's {shown(box)}, the kernel {funcname(function)} returned"
        if not hasattr(result, "shape"):
            raise BadTypeError(f"{title} {type(result).__name__}. It must return an array.")
        if result.shape != box.shape:
            raise BadValueError(f"{title} the shape {result.shape}. It must return {box.shape}.")
        if not np.can_cast(result.dtype, self.dtype, "same_kind"):
            raise BadTypeError(f"{title} {result.dtype}, not {self.dtype}. Give that as dtype=.")
        if result.dtype == self.dtype:
            return result
        cast = result.astype(self.dtype)
        # Floats are only rounded. Integers would wrap around, and text would be cut.
        may_lose = self.dtype.kind in "iuSU" and not np.can_cast(result.dtype, self.dtype)
        if may_lose and not self.chosen and _differ(cast, result):
            raise BadValueError(
                f"{title} values of {result.dtype} that don't fit the first input's {self.dtype}. "
                "Give the result's type as dtype=."
            )
        return cast

    def on_device(self, device: str, box: Box, *parts: Any) -> Outcome:
        """`parts` are from `upload`."""
        began, kind = time.perf_counter(), kind_of(device)
        with _current(device):
            result = self(kind, box, *parts)
            if not isinstance(result, np.ndarray):
                with span("sync", device):
                    result = result.get()
            elif not result.flags.writeable:  # It is a view of a part, and so of the user's array.
                result = result.copy()
        return Outcome(result, time.perf_counter() - began)

    def through(self, device: str, box: Box, *parts: Any) -> Any:
        """From the host, and back."""
        return self.on_device(device, box, *(upload(device, part) for part in parts)).array


def parse_kernel(kernel: Any, dtype: np.dtype[Any], chosen: bool) -> Kernel:
    """A lone function serves NumPy and CuPy alike."""
    versions = dict(kernel) if isinstance(kernel, Mapping) else {"cpu": kernel, "cuda": kernel}
    if not versions or not versions.keys() <= {*KINDS}:
        raise BadValueError(f"The kernel has the versions {list(versions)}. Use some of {KINDS}.")
    for function in versions.values():
        if not callable(function):
            raise BadTypeError(
                f"The kernel must be a function or a dict of them, not {function!r}."
            )
    return Kernel(versions, dtype, chosen)


def kind_of(device: str) -> str:
    return device.partition(":")[0]


def upload(device: str, part: Any) -> Any:
    """It has arrived on return, and did not wait for the device's kernels."""
    kind = kind_of(device)
    if kind != "cuda" and not isinstance(part, np.ndarray):
        part = part.get()
    if kind == "cpu":
        return part
    with span("upload", device, part.nbytes), _current(device):
        if kind == "cuda":
            return _to_gpu(part)
        import pyopencl.array

        for_copies, for_kernels = _queues(device)
        native = np.ascontiguousarray(part, part.dtype.newbyteorder("="))
        return pyopencl.array.to_device(for_copies, native).with_queue(for_kernels)


def _differ(*pair: Any) -> bool:
    return not np.array_equal(*(upload("cpu", array) for array in pair))


def _to_gpu(part: Any) -> Any:
    import cupy

    if isinstance(part, cupy.ndarray):
        if part.device == cupy.cuda.Device():
            return part
        part = part.get()  # Not every pair of GPUs can reach each other's memory.
    with _upload_stream(cupy.cuda.Device().id):
        return cupy.asarray(part, blocking=True)


@functools.cache
def _upload_stream(gpu: int) -> Any:
    """One for each GPU, since the pool keeps every stream's freed memory apart."""
    import cupy

    return cupy.cuda.Stream(non_blocking=True)


def _current(device: str) -> Any:
    if kind_of(device) != "cuda":
        return contextlib.nullcontext()
    import cupy

    return cupy.cuda.Device(*map(int, device.split(":")[1:]))


@functools.cache
def _queues(device: str) -> list[Any]:
    import pyopencl

    opened: Any = open_device(device)
    return [pyopencl.CommandQueue(opened.context) for _ in range(2)]
