"""The driver's own interface, as far as dask-cuda makes a context and Numba receives an array.

A context's handle is its GPU's ordinal plus 1.
"""

import ctypes
import functools
from ctypes import c_char_p, c_int, c_size_t, c_ubyte, c_void_p

from host_cuda import bridge, devices, memory, streams
from host_cuda.bridge import Int, Pointer, Size, store, store_text
from host_cuda.faults import report

_OUT_OF_MEMORY, _NOT_INITIALIZED, _NO_DEVICE, _INVALID_CONTEXT = 2, 3, 100, 201
_NOT_SUPPORTED = 801
_MESSAGE = c_char_p(b"an error of the stand-in for the driver")


@functools.cache
def install():
    return bridge.load_with_statuses("libcuda.so.1", globals(), "cu")


def cuGetProcAddress_v2(name: Pointer, function: Pointer):
    found = getattr(install(), ctypes.string_at(name).decode(), install().cuLacking)
    store(function, c_void_p, ctypes.cast(found, c_void_p).value)


def cuLacking():
    """cuda.core wants every function to exist, though it calls few."""
    raise report("The stand-in lacks the driver's function that is called here. See libcuda.py.")


def cuGetErrorName(status: Int, text: Pointer):
    store(text, c_void_p, ctypes.cast(_MESSAGE, c_void_p).value)


cuGetErrorString = cuGetErrorName


def cuInit():
    return None if devices.visible() else _NO_DEVICE


def cuDriverGetVersion(version: Pointer):
    store(version, c_int, devices.VERSION)


def cuDeviceGetCount(count: Pointer):
    if not devices.is_initialised():
        return _NOT_INITIALIZED
    store(count, c_int, len(devices.visible()))


def cuDeviceGet(device: Pointer, ordinal: Int):
    store(device, c_int, ordinal)


def cuDeviceGetName(text: Pointer):
    store_text(text, devices.NAME)


def cuDeviceGetUuid(uuid: Pointer, device: Int):
    store(uuid, c_ubyte, *devices.uuid_of(devices.visible()[device]).bytes)


def cuDeviceGetAttribute(value: Pointer, attribute: Int):
    store(value, c_int, devices.ATTRIBUTES.get(attribute, 0))


def cuDevicePrimaryCtxRetain(context: Pointer, device: Int):
    devices.with_context.add(devices.visible()[device])
    store(context, c_size_t, device + 1)


def cuDevicePrimaryCtxRelease():
    pass


def cuCtxSetCurrent(context: Pointer):
    if context:
        devices.use(context - 1)


def cuCtxPushCurrent(context: Pointer):
    devices.push(context - 1)


def cuCtxPopCurrent(context: Pointer):
    store(context, c_size_t, devices.pop() + 1)


def cuCtxGetCurrent(context: Pointer):
    store(context, c_size_t, devices.has_current() and devices.current() + 1)


def cuCtxGetDevice(device: Pointer):
    if not devices.has_current():
        return _INVALID_CONTEXT
    store(device, c_int, devices.current())


def cuCtxSynchronize():
    streams.synchronize_device(devices.use())


def cuStreamSynchronize(stream: Pointer):
    streams.stream_of(stream).synchronize()


def cuMemGetInfo(free: Pointer, total: Pointer):
    store(free, c_size_t, devices.MEMORY - memory.used(devices.use()))
    store(total, c_size_t, devices.MEMORY)


def cuMemAlloc(address: Pointer, size: Size):
    if not (found := memory.allocate(size, devices.use())):
        return _OUT_OF_MEMORY
    store(address, c_size_t, found)


def cuMemFree(address: Pointer):
    memory.free(address)


def cuMemcpyHtoD(target: Pointer, source: Pointer, size: Size):
    memory.copy(target, source, size, streams.stream_of(0))


cuMemcpyDtoH = cuMemcpyHtoD


def cuLibraryLoadData():
    """It would take machine code for a GPU."""
    return _NOT_SUPPORTED


cuModuleLoadData = cuModuleLoadDataEx = cuLibraryLoadData
