"""From a typed program to a loaded function."""

from __future__ import annotations

import ctypes
import functools
import threading
from collections.abc import Callable
from typing import NamedTuple

from hpcarrays.backends.codegen.fusing import fuse
from hpcarrays.backends.codegen.lowering import lower
from hpcarrays.backends.codegen.printer import identifier
from hpcarrays.backends.codegen.sums import regroup
from hpcarrays.backends.cpu import cache
from hpcarrays.backends.cpu.compiler import Compiler, find_compiler
from hpcarrays.backends.cpu.shape import KernelShape, choose_shape
from hpcarrays.backends.cpu.source import write_source
from hpcarrays.layout.box import Reach
from hpcarrays.stencils.expression import Program
from hpcarrays.tracing.recording import span

_building = threading.Lock()


class Built(NamedTuple):
    """The program as it was rewritten, and the `advance` of `templates/tiles.c`."""

    program: Program
    shape: KernelShape
    advance: Callable[..., int]


def build(program: Program, reach: Reach) -> Built:
    """Scalars, array shapes, step counts and boundary rules are arguments, and are not built in."""
    with _building:
        return _build(program, reach, find_compiler())


@functools.lru_cache(maxsize=256)
def _build(program: Program, reach: Reach, compiler: Compiler) -> Built:
    with span("compile", program.name):
        program = fuse(regroup(lower(program)), compiler.target.has_fma)
        shape = choose_shape(program, reach, compiler.target)
        source = write_source(program, shape, compiler.target)
    advance = cache.load(source, identifier(program.name), compiler).advance
    advance.argtypes = [ctypes.c_void_p] * 4 + [ctypes.c_int64]
    advance.restype = ctypes.c_int64
    return Built(program, shape, advance)
