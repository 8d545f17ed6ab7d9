"""NVML, through which Dask and dask-cuda count the GPUs and see who uses them.

A device's handle is its index plus 1.
"""

import ctypes
import functools
import os
from ctypes import c_size_t, c_uint, c_ulong, c_ulonglong

from host_cuda import bridge, devices
from host_cuda.bridge import Int, Pointer, store, store_text

_INVALID_ARGUMENT, _NOT_SUPPORTED, _NOT_FOUND, _INSUFFICIENT_SIZE = 2, 3, 6, 7


@functools.cache
def install():
    return bridge.load_with_statuses("libnvidia-ml.so.1", globals(), "nvml")


def nvmlInitWithFlags():
    pass


def nvmlShutdown():
    pass


def nvmlDeviceGetCount_v2(count: Pointer):
    store(count, c_uint, devices.count())


def nvmlDeviceGetHandleByIndex_v2(index: Int, handle: Pointer):
    if not 0 <= index < devices.count():
        return _INVALID_ARGUMENT
    store(handle, c_size_t, index + 1)


def nvmlDeviceGetHandleByUUID(name: Pointer, handle: Pointer):
    names = [devices.name_of(index).encode() for index in range(devices.count())]
    if ctypes.string_at(name) not in names:
        return _NOT_FOUND
    store(handle, c_size_t, names.index(ctypes.string_at(name)) + 1)


def nvmlDeviceGetIndex(handle: Pointer, index: Pointer):
    store(index, c_uint, handle - 1)


def nvmlDeviceGetUUID(handle: Pointer, text: Pointer):
    store_text(text, devices.name_of(handle - 1))


def nvmlDeviceGetName(handle: Pointer, text: Pointer):
    store_text(text, devices.NAME)


def nvmlDeviceGetMemoryInfo(handle: Pointer, total_free_used: Pointer):
    store(total_free_used, c_ulonglong, devices.MEMORY, devices.MEMORY, 0)


def nvmlDeviceGetUtilizationRates():
    return _NOT_SUPPORTED


def nvmlDeviceGetMigMode():
    return _NOT_SUPPORTED


def nvmlDeviceIsMigDeviceHandle(handle: Pointer, answer: Pointer):
    store(answer, c_uint, 0)


def nvmlDeviceGetCpuAffinity(handle: Pointer, words: Int, mask: Pointer):
    cores = sum(1 << core for core in os.sched_getaffinity(0))
    store(mask, c_ulong, *(cores >> 64 * word & 2**64 - 1 for word in range(words)))


def nvmlDeviceGetComputeRunningProcesses_v3(handle: Pointer, count: Pointer, processes: Pointer):
    """It knows only this process, which is all that Dask looks for."""
    found = handle - 1 in devices.with_context
    store(count, c_uint, found)
    if found and not processes:
        return _INSUFFICIENT_SIZE
    if found:
        store(processes, c_uint, os.getpid())


nvmlDeviceGetComputeRunningProcesses_v2 = nvmlDeviceGetComputeRunningProcesses_v3
