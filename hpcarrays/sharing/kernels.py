"""The user's kernel, in its version for each kind of device, and the arrays that it gets there."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol, cast

import numpy as np
from dask.utils import funcname, has_keyword

from hpcarrays.arrays import DType, HostArray, Shaped
from hpcarrays.backends.gpu.registry import open_device
from hpcarrays.errors import BadTypeError, BadValueError
from hpcarrays.grid.box import Box
from hpcarrays.sharing.inputs import shown, slices_of
from hpcarrays.tracing.recording import span

if TYPE_CHECKING:
    import cupy
    import pyopencl

KINDS = ("cpu", "cuda", "opencl")


class KernelArray(Shaped, Protocol):
    """What is used here of a kernel's inputs and result: NumPy's, CuPy's or PyOpenCL's arrays."""

    @property
    def nbytes(self) -> int: ...


class _Castable(KernelArray, Protocol):
    """A kernel's result, which may have to be cast."""

    def astype(self, dtype: DType, /) -> _Castable: ...


class _OnDevice(Protocol):
    """An array on a device, which can copy itself to the host."""

    def get(self) -> HostArray: ...


class TimedChunk(NamedTuple):
    """A chunk of the output on the host, and the seconds that its device was busy with it."""

    array: HostArray
    seconds: float


@dataclass(frozen=True)
class Kernel:
    """The user's function for each kind of device, with the type that its results must have.

    If the user has `chosen` the `dtype`, results are cast to it whatever that loses.
    """

    versions: Mapping[str, Callable[..., object]]
    dtype: DType
    chosen: bool

    @property
    def name(self) -> str:
        return str(funcname(next(iter(self.versions.values()))))

    def __call__(self, kind: str, box: Box, *parts: KernelArray) -> KernelArray:
        """Compute `box` with the version for `kind`, and check it. It stays on the device."""
        function = self.versions[kind]
        with span("kernel", self.name, 0, box.size, "" if kind == "cpu" else kind):
            returned = function(
                *parts, **{"box": slices_of(box)} if has_keyword(function, "box") else {}
            )
        title = f"For the output's {shown(box)}, the kernel {funcname(function)} returned"
        if not hasattr(returned, "shape"):
            raise BadTypeError(f"{title} {type(returned).__name__}. It must return an array.")
        result = cast("_Castable", returned)
        if result.shape != box.shape:
            raise BadValueError(f"{title} the shape {result.shape}. It must return {box.shape}.")
        if not np.can_cast(result.dtype, self.dtype, "same_kind"):
            raise BadTypeError(f"{title} {result.dtype}, not {self.dtype}. Give that as dtype=.")
        if result.dtype == self.dtype:
            return result
        converted = result.astype(self.dtype)
        # Floats are only rounded. Integers would wrap around, and text would be cut.
        may_lose = self.dtype.kind in "iuSU" and not np.can_cast(result.dtype, self.dtype)
        if (
            may_lose
            and not self.chosen
            and not np.array_equal(_to_host(converted), _to_host(result))
        ):
            raise BadValueError(
                f"{title} values of {result.dtype} that don't fit the first input's {self.dtype}. "
                "Give the result's type as dtype=."
            )
        return converted

    def on_device(self, device: str, box: Box, *parts: KernelArray) -> TimedChunk:
        """Compute `box` from parts that `upload` has put on `device`, and fetch the result."""
        began, kind = time.perf_counter(), kind_of(device)
        with _current(device):
            result = self(kind, box, *parts)
            if not isinstance(result, np.ndarray):
                with span("sync", device):
                    result = _to_host(result)
            elif not result.flags.writeable:  # It is a view of a part, and so of the user's array.
                result = result.copy()
        return TimedChunk(result, time.perf_counter() - began)

    def via_device(self, device: str, box: Box, *parts: KernelArray) -> HostArray:
        """Upload `parts` to `device`, compute `box` there, and fetch the result."""
        return self.on_device(device, box, *(upload(device, part) for part in parts)).array


def parse_kernel(kernel: object, dtype: DType, chosen: bool) -> Kernel:
    """Check the user's function, or dict of them. A lone one serves NumPy and CuPy alike."""
    versions = dict(kernel) if isinstance(kernel, Mapping) else {"cpu": kernel, "cuda": kernel}
    if not versions or not versions.keys() <= {*KINDS}:
        raise BadValueError(f"The kernel has the versions {list(versions)}. Use some of {KINDS}.")
    checked = {}
    for kind, function in versions.items():
        if not callable(function):
            raise BadTypeError(
                f"The kernel must be a function or a dict of them, not {function!r}."
            )
        checked[kind] = function
    return Kernel(checked, dtype, chosen)


def kind_of(device: str) -> str:
    return device.partition(":")[0]


def upload(device: str, part: KernelArray) -> KernelArray:
    """Copy an array to `device`. It has arrived on return, without waiting for any kernel."""
    kind = kind_of(device)
    if kind != "cuda":
        part = _to_host(part)
    if kind == "cpu":
        return part
    with span("upload", device, part.nbytes), _current(device):
        if kind == "cuda":
            return _to_gpu(part)
        import pyopencl.array

        for_copies, for_kernels = _queues(device)
        native = np.ascontiguousarray(part, part.dtype.newbyteorder("="))
        there: KernelArray = pyopencl.array.to_device(for_copies, native).with_queue(for_kernels)
        return there


def _to_host(array: KernelArray) -> HostArray:
    return array if isinstance(array, np.ndarray) else cast("_OnDevice", array).get()


def _to_gpu(part: KernelArray) -> KernelArray:
    import cupy

    if isinstance(part, cupy.ndarray) and part.device != cupy.cuda.Device():
        part = part.get()  # Not every pair of GPUs can reach each other's memory.
    if not isinstance(part, cupy.ndarray):
        with _upload_stream(cupy.cuda.Device().id):
            part = cupy.asarray(part, blocking=True)
    return part


@functools.cache
def _upload_stream(gpu: int) -> cupy.cuda.Stream:
    """The stream for a GPU's uploads. It is kept, as the pool caches memory by stream."""
    import cupy

    return cupy.cuda.Stream(non_blocking=True)


def _current(device: str) -> contextlib.AbstractContextManager[object]:
    """A context in which `device` is CuPy's current one, if it is a CUDA device."""
    if kind_of(device) != "cuda":
        return contextlib.nullcontext()
    import cupy

    gpu: contextlib.AbstractContextManager[object]
    gpu = cupy.cuda.Device(*map(int, device.split(":")[1:]))
    return gpu


@functools.cache
def _queues(device: str) -> list[pyopencl.CommandQueue]:
    """An OpenCL device's two queues: one for copies, and one for kernels."""
    import pyopencl

    from hpcarrays.backends.gpu.opencl import OpenclDevice

    opened = open_device(device)
    assert isinstance(opened, OpenclDevice)
    return [pyopencl.CommandQueue(opened.context) for _ in range(2)]
