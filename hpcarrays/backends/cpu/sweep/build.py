"""From a typed formula to a loaded function."""

from __future__ import annotations

import ctypes
import functools
import threading
from collections.abc import Callable
from typing import NamedTuple

from hpcarrays.backends.cpu import cache
from hpcarrays.backends.cpu.compiler import Compiler, find_compiler
from hpcarrays.backends.cpu.sweep.shape import KernelShape, choose_shape
from hpcarrays.backends.cpu.sweep.source import write_source
from hpcarrays.backends.printer import identifier
from hpcarrays.grid.box import Reach
from hpcarrays.ir.formula import Formula
from hpcarrays.passes.pipeline import optimised
from hpcarrays.tracing.recording import span

_building = threading.Lock()


class Built(NamedTuple):
    """The formula as it was rewritten, and the `advance` of `templates/tiles.c`."""

    formula: Formula
    shape: KernelShape
    advance: Callable[..., int]


def build(formula: Formula, regroups: bool, reach: Reach) -> Built:
    """Scalars, array shapes, step counts and boundary rules are arguments, and are not built in."""
    with _building:
        return _build(formula, regroups, reach, find_compiler())


@functools.lru_cache(maxsize=256)
def _build(formula: Formula, regroups: bool, reach: Reach, compiler: Compiler) -> Built:
    with span("compile", formula.name):
        formula = optimised(formula, regroups, compiler.target.has_fma)
        shape = choose_shape(formula, reach, compiler.target)
        source = write_source(formula, shape, compiler.target)
    advance = cache.load(source, identifier(formula.name), compiler).advance
    advance.argtypes = [ctypes.c_void_p] * 4 + [ctypes.c_int64]
    advance.restype = ctypes.c_int64
    return Built(formula, shape, advance)
