"""Building CUDA source for the processor, and launching it."""

import ctypes
import functools
import importlib.metadata
import math
import platform
import re
from ctypes import POINTER, c_bool, c_char_p, c_size_t, c_uint, c_void_p

from host_cuda import builds, devices, memory
from host_cuda.faults import report, require
from host_cuda.streams import Work

_MOST_BLOCKS = (2**31 - 1, 65535, 65535)
_MOST_THREADS = (1024, 1024, 64)
_MOST_PARAMETER_BYTES = 4096
_KERNEL = re.compile(r"(?:KERNEL|__global__\s+(?:__launch_bounds__\(.*?\)\s+)?void)\s+(\w+)\s*\(")
_BOUND = re.compile(r"__launch_bounds__\((\w+)")

_FLAGS = [
    "-w",
    # Only the fused multiply-adds that the source asks for, as with --fmad=false.
    "-ffp-contract=off",
    *["-mfma"] * (platform.machine() == "x86_64"),
    "-fno-strict-aliasing",
    "-fno-exceptions",
    "-fno-threadsafe-statics",
    "-fvisibility-inlines-hidden",
    "-fno-gnu-unique",
]
_LINKING = ["-shared", "-nostdlib", "-Wl,-Bsymbolic,--no-as-needed", "-lm"]


class _Description(ctypes.Structure):
    """`Kernel` of blocks.h."""

    _fields_ = [
        ("call", c_void_p),
        ("most_threads", c_size_t),
        ("shared", c_size_t),
        ("shared_end", c_size_t),
        ("count", c_size_t),
        ("sizes", POINTER(c_size_t)),
        ("are_pointers", POINTER(c_bool)),
    ]


def build(source, check):
    """The path of a library with the kernels of `source`. If it is new, `check()` comes first."""
    header, flags = _header_and_flags("#include <cupy/" in source or '#include "cupy/' in source)
    bound = next(iter(_BOUND.findall(source)), devices.MAX_THREADS)
    text = source + "".join(
        f'\nextern "C" const auto about_{name} = host_cuda::Binding<{name}>::describe({bound});'
        for name in _KERNEL.findall(source)
    )

    def make(path):
        if header == "kernel.h":
            check()
        builds.compile_cpp(text, [*flags, "-include", _precompiled(header, flags), *_LINKING], path)

    return builds.cached((text, flags), ".so", make)


class Module:
    def __init__(self, path):
        _blocks()
        self.device, self.library = devices.use(), ctypes.CDLL(path)


class Kernel:
    def __init__(self, module, name):
        self._name, self._device = name, module.device
        self._about = about = _Description.in_dll(module.library, f"about_{name}")
        self._sizes, self._are_pointers = (
            about.sizes[: about.count],
            about.are_pointers[: about.count],
        )
        self.most_threads, self.shared_bytes = about.most_threads, about.shared_end - about.shared
        require(self.shared_bytes <= devices.SHARED_BYTES, f"{name} has too much shared memory.")
        require(sum(self._sizes) <= _MOST_PARAMETER_BYTES, f"{name} has too many parameters.")

    def launch(self, grid, block, stream, arguments):
        """`arguments` is the address of a pointer to each. They are copied now, as in CUDA."""
        limits = zip((*grid, *block), (*_MOST_BLOCKS, *_MOST_THREADS), strict=True)
        if math.prod(block) > self.most_threads or not all(0 < n <= most for n, most in limits):
            raise report(f"An illegal launch of {self._name}: {grid} blocks of {block} threads.")
        if not self._device == stream.device == devices.current():
            raise report(f"An illegal launch of {self._name}: on a stream of another GPU.")
        count = len(self._sizes)
        places = (c_void_p * count).from_address(arguments) if count else ()
        values = list(map(ctypes.string_at, places, self._sizes))
        buffers = tuple(filter(None, map(self._buffer_in, values, self._are_pointers)))

        def run():
            shapes = (c_uint * 3)(*grid), (c_uint * 3)(*block)
            if not _blocks().run_grid(
                ctypes.byref(self._about), (c_char_p * count)(*values), *shapes
            ):
                report(f"{self._name} made a misaligned access.")

        stream.submit(Work(run, buffers))

    def _buffer_in(self, value, is_pointer):
        """CuPy's own kernels take arrays as structures, which start with the address."""
        address = int.from_bytes(value[:8], "little")
        if not address or (len(value) <= 8 and not is_pointer):
            return None
        buffer = memory.buffer_at(address)
        if (is_pointer and not buffer) or (buffer and buffer.device not in (None, self._device)):
            raise report(f"An illegal launch of {self._name}: with memory that is not its GPU's.")
        return buffer


@functools.cache
def _blocks():
    path = builds.shared_library('#include "blocks.cc"', "-O2", "-fcf-protection=none")
    library = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
    library.run_grid.restype = c_bool
    return library


@functools.cache
def _header_and_flags(is_cupys):
    """CUDA's headers are those of NVIDIA's wheel, whatever toolkit the machine has."""
    files = importlib.metadata.files("nvidia-cuda-runtime")
    (cuda,) = (file.locate().parent for file in files if file.name == "vector_types.h")
    if not is_cupys:
        return "kernel.h", (*_FLAGS, f"-I{cuda}", "-O1", "-fsanitize=alignment")
    cupy = importlib.metadata.distribution("cupy-cuda13x").locate_file("cupy/_core/include")
    folders = [cupy / "cupy/_cccl/libcudacxx", cupy / "cupy/_cccl/thrust", cupy, cuda]
    return "cupy_kernel.h", (*_FLAGS, *(f"-I{each}" for each in folders), "-O0", "-fpermissive")


def _precompiled(header, flags):
    """What to include, so that g++ takes the compiled header that lies beside that name."""
    make = functools.partial(builds.compile_cpp, f'#include "{header}"', [*flags, "-xc++-header"])
    return builds.cached((header, flags), ".h.gch", make).with_suffix("")
