"""`hpcarrays doctor`: what this machine can run, and the fix for what it cannot."""

from __future__ import annotations

import functools
import importlib.util
import platform
import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata

import numpy as np
from dask.system import CPU_COUNT
from dask.utils import format_bytes

from hpcarrays.backends.cache_folder import cache_folder, private
from hpcarrays.errors import HpcArraysError, UnavailableError
from hpcarrays.graph.arrays import require_graphs
from hpcarrays.graph.iterate import iterate

_HOST_BYTES = 2**28


def doctor() -> None:
    """Show compilers, back ends, devices, MPI and bandwidth, and how to get what is missing."""
    for title, check in _checks():
        try:
            state, text = "ok", check()
        except (HpcArraysError, OSError, RuntimeError, MemoryError) as error:
            state, text = "missing", str(error)
        print(f"{title:<13}{state:<9}{text}", flush=True)


def host_bandwidth() -> float:
    """Bytes read and written per second, in a copy on all cores."""
    parts = [np.array_split(np.ones(_HOST_BYTES, np.uint8), CPU_COUNT) for _ in range(2)]
    with ThreadPoolExecutor(CPU_COUNT) as pool:
        return 2 * _HOST_BYTES / _best_time(lambda: list(pool.map(np.copyto, *parts)))


def _checks() -> Iterator[tuple[str, Callable[[], str]]]:
    yield "Dask", _dask
    yield "memory", lambda: f"{host_bandwidth() / 1e9:.1f} GB/s in a copy on {CPU_COUNT} cores"
    yield "C compiler", _compiler
    yield "cache", _cache
    yield "numpy", functools.partial(_runs, "numpy")
    yield "cpu", functools.partial(_runs, "cpu")
    yield "cuda", functools.partial(_device, "cuda")
    yield "dask-cuda", _dask_cuda
    for backend in _opencl_backends():
        yield backend, functools.partial(_device, backend)
    yield "MPI", _mpi


def _dask() -> str:
    require_graphs()
    return f"{metadata.version('dask')}, on Python {platform.python_version()}"


def _compiler() -> str:
    from hpcarrays.backends.cpu.compiler import find_compiler

    compiler = find_compiler()
    words = [word for word in compiler.command if not word.startswith("-")]
    return f"{' '.join(words)}, with vectors of {8 * compiler.target.vector_bytes} bits"


def _cache() -> str:
    try:
        return str(private(cache_folder()))
    except OSError as error:
        raise UnavailableError(
            f"{cache_folder()}: {error}. Set HPCARRAYS_CACHE to a folder of your own."
        ) from None


def _runs(backend: str) -> str:
    u = np.arange(100, dtype=np.float32)
    got = iterate(lambda u: u[-1] + u[1], u, boundary="periodic", backend=backend).compute()
    if not np.array_equal(got, np.roll(u, 1) + np.roll(u, -1)):
        raise UnavailableError(
            "A test stencil gave a wrong result. Try another compiler or driver."
        )
    return "a test stencil gives the right result"


def _device(backend: str) -> str:
    from hpcarrays.backends.gpu.arrays import DeviceArray
    from hpcarrays.backends.gpu.device import open_device

    device = open_device(backend)
    cells = (
        min(device.memory // 16, device.largest_array, 2**30 if backend == "cuda" else 2**28) // 4
    )
    with device.lane(False):
        source, target = (DeviceArray.empty(device, (cells,), "float32") for _ in range(2))

        def copy() -> None:
            target[:,] = source
            device.finish()

        source[:,] = target  # Memory that was never written can be read without being there.
        rate = 2 * source.nbytes / _best_time(copy)
    return (
        f"{device.name}, {format_bytes(device.memory)}, {rate / 1e9:.1f} GB/s in a copy"
        f"{'' if device.has_float64 else ', no float64'}; {_runs(backend)}"
    )


def _opencl_backends() -> list[str]:
    try:
        from hpcarrays.backends.gpu.opencl import list_devices
    except ImportError:
        return ["opencl"]
    return [f"opencl:{index}" for index in range(len(list_devices()))] or ["opencl"]


def _dask_cuda() -> str:
    if not importlib.util.find_spec("dask_cuda"):
        raise UnavailableError(
            "For a worker per GPU, install this package's 'cuda12' or 'cuda13' extra."
        )
    return metadata.version("dask-cuda")


def _mpi() -> str:
    launcher = shutil.which("mpiexec") or shutil.which("srun")
    if not launcher or not importlib.util.find_spec("mpi4py"):
        raise UnavailableError(
            f"No {'mpi4py' if launcher else 'mpiexec or srun'} was found. Load your site's MPI and "
            "pip install mpi4py, or on a laptop pip install mpi4py mpich."
        )
    importlib.import_module("mpi4py").rc(initialize=False)
    library = importlib.import_module("mpi4py.MPI").Get_library_version().splitlines()[0]
    return f"{' '.join(library.strip(chr(0)).split())}, started by {launcher}"


def _best_time(run: Callable[[], object]) -> float:
    times = []
    for _ in range(5):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)
