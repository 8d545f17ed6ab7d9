"""The devices of a scheduled run in this process: its threads, GPUs and OpenCL devices."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Sequence
from concurrent.futures import CancelledError

import dask.array as da
from dask.base import compute
from dask.task_spec import DataNode
from dask.typing import Key

from hpcarrays.arrays import Array, HostArray
from hpcarrays.backends.gpu.registry import open_device
from hpcarrays.errors import BadValueError, UnavailableError
from hpcarrays.grid.box import Box, Span
from hpcarrays.grid.partition import Index, Partition
from hpcarrays.sharing.inputs import InputPart, KernelInput, join
from hpcarrays.sharing.kernels import Kernel, KernelArray, upload
from hpcarrays.sharing.packets import PacketTimes
from hpcarrays.sharing.sender import Sender
from hpcarrays.tracing.recording import as_block
from hpcarrays.workers import thread_count


class LocalDevices:
    """Runs packets on this process's devices. Each computes one at a time, in order."""

    def __init__(
        self, kernel: Kernel, inputs: Sequence[KernelInput], whole: Box, devices: Sequence[str]
    ) -> None:
        self._kernel, self._inputs, self._whole, self._devices = kernel, inputs, whole, devices
        self.names: Sequence[str] = [
            f"{name} #{devices[:n].count(name) + 1}" if devices.count(name) > 1 else name
            for n, name in enumerate(devices)
        ]
        for device in devices:
            _check_present(device)
        self._chunks: list[tuple[Partition, dict[Index, Array]]] = []
        self._senders = [Sender[KernelArray](inputs, whole) for _ in devices]
        self._computing, self._stopped = [threading.Lock() for _ in devices], False

    def load(self) -> None:
        """Compute the lazy inputs, whose chunks are then held in memory."""
        for each in self._inputs:
            if isinstance(array := each.array, da.Array):
                partition, chunks = Partition(array.chunks), compute(*array.to_delayed().flat)
            else:
                partition, chunks = Partition.whole(array.shape), [array]
            self._chunks.append((partition, dict(zip(partition, chunks, strict=True))))

    def run(self, device: int, span: Span) -> tuple[dict[Span, HostArray], PacketTimes]:
        name, box = self._devices[device], self._whole.with_span(0, span)

        def send(wanted: Sequence[tuple[int, InputPart]]) -> list[KernelArray]:
            return [upload(name, self._part(*each)) for each in wanted]

        with as_block(device if len(self._devices) > 1 else None):
            with self._senders[device].sending([box], send) as ((parts,), seconds):
                # Taken before the next packet is sent, so that they are computed in order.
                self._computing[device].acquire()
            try:
                if self._stopped:
                    raise CancelledError
                array, computing = self._kernel.on_device(name, box, *parts)
            finally:
                self._computing[device].release()
        return {span: array}, PacketTimes(*seconds, computing)

    def lost(self, now: bool) -> set[int]:
        return set()

    def stop(self) -> None:
        self._stopped = True

    def node(self, key: Key, result: object) -> DataNode:
        """What stands for a packet's result in the output's graph."""
        return DataNode(key, result)

    def _part(self, number: int, part: InputPart) -> Array:
        partition, chunks = self._chunks[number]
        sources = list(part.sources(partition))
        views = (chunks[index][box.within(partition.box(index))] for index, box in sources)
        return join(part, [box for _, box in sources], *views)


def usual_devices(kernel: Kernel) -> list[str]:
    """A thread for each core, and every device that the kernel has a version of its own for."""
    versions = kernel.versions
    devices = ["cpu"] * thread_count() * ("cpu" in versions)
    if "cuda" in versions and versions["cuda"] is not versions.get("cpu"):
        devices += [f"cuda:{number}" for number in range(_gpu_count())]
    if "opencl" in versions:
        with contextlib.suppress(ImportError):
            from hpcarrays.backends.gpu.opencl import list_devices

            devices += [f"opencl:{number}" for number in range(len(list_devices()))]
    if not devices:
        raise UnavailableError(
            f"The kernel is for {' and '.join(versions)}, and there is no such device here. See "
            "hpcarrays doctor, or add a version for 'cpu'."
        )
    return devices


def _gpu_count() -> int:
    try:
        import cupy

        return int(cupy.cuda.runtime.getDeviceCount())
    except (ImportError, RuntimeError):
        return 0


def _check_present(device: str) -> None:
    kind, _, choice = device.partition(":")
    if kind != "cpu":
        open_device(device if kind == "opencl" else kind)
    if (
        choice
        and kind != "opencl"
        and choice not in map(str, range(_gpu_count() * (kind == "cuda")))
    ):
        raise BadValueError(f"There is no device {device!r}. See hpcarrays doctor.")
