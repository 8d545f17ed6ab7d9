"""Measuring memory bandwidth: how many bytes a second a plain copy reads and writes."""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

HOST_BYTES = 2**28


def host_bandwidth(threads: int, size: int = HOST_BYTES) -> float:
    parts = [np.array_split(np.ones(size, np.uint8), threads) for _ in range(2)]
    with ThreadPoolExecutor(threads) as pool:
        return 2 * size / _best_time(lambda: list(pool.map(np.copyto, *parts)))


def device_bandwidth(backend: str) -> float:
    from hpcarrays.backends.gpu.arrays import DeviceArray
    from hpcarrays.backends.gpu.registry import open_device

    device = open_device(backend)
    size = min(device.memory // 16, device.largest_array, 2**30 if backend == "cuda" else 2**28)
    with device.stream(False):
        source, target = (DeviceArray.empty(device, (size // 4,), "float32") for _ in range(2))

        def copy() -> None:
            target[:,] = source
            device.finish()

        source[:,] = target  # Memory that was never written can be read without being there.
        return 2 * source.nbytes / _best_time(copy)


def _best_time(run: Callable[[], object]) -> float:
    times = []
    for _ in range(5):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)
