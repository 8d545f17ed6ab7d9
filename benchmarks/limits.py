"""What the hardware allows: its measured rates, and the least that a case asks of each."""

import ctypes
import os
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jinja2
import numpy as np

from hpcarrays.backends.bandwidth import host_bandwidth
from hpcarrays.backends.cpu import cache
from hpcarrays.backends.cpu.compiler import find_compiler
from hpcarrays.backends.cpu.sweep.registers import plan_turn
from hpcarrays.frontend.arguments import parse_arguments
from hpcarrays.ir.formula import Apply
from hpcarrays.ir.operations import Map, Reduce
from hpcarrays.passes.pipeline import optimised

CHAINS, TURNS = 12, 20_000_000
# Some processors add and multiply in separate units, so half of the chains do each.
SOURCE = """
typedef float vector __attribute__((vector_size({{ size }})));
float spin(long turns, float number)
{
    const vector step = number - (vector){ 0 };
    {% for i in chains %}vector v{{ i }} = step + {{ i }}; {% endfor %}
    while (turns--) {
        {% for i in chains %}v{{ i }} {{ "+*"[i % 2] }}= step; {% endfor %}
    }
    return (step{% for i in chains %} + v{{ i }}{% endfor %})[0];
}
"""


class Demand(NamedTuple):
    """Operations on float32, where one on float64 counts twice; and bytes to or from memory."""

    operations: float
    moved: float


class Rates(NamedTuple):
    """The same in a second, on all cores. A multiply-add is one operation."""

    operations: float
    moved: float

    @classmethod
    def measure(cls):
        compiler, cores = find_compiler(), len(os.sched_getaffinity(0))
        size = compiler.target.vector_bytes
        source = jinja2.Template(SOURCE).render(size=size, chains=range(CHAINS))
        spin, seconds = cache.load(source, "spin", compiler).spin, []
        with ThreadPoolExecutor(cores) as pool:
            for _ in range(9):
                began = time.perf_counter()
                list(pool.map(spin, [ctypes.c_long(TURNS)] * cores, [ctypes.c_float(1)] * cores))
                seconds.append(time.perf_counter() - began)
        return cls(cores * TURNS * CHAINS * size / 4 / min(seconds), host_bandwidth(cores))

    def limit(self, demand):
        """The least seconds, and which rate sets them."""
        return max(
            (demand.operations / self.operations, "arithmetic"),
            (demand.moved / self.moved, "bandwidth"),
        )


def stencil_operations(stencil, fields):
    """For a cell, once all that its neighbours could share is shared."""
    formula = parse_arguments(stencil, fields, {}, "fixed", None).update.formula
    formula = optimised(formula, True, find_compiler().target.has_fma)
    planes, rows = (8 if formula.ndim > axis else 1 for axis in (1, 2))
    values = plan_turn(formula, planes, rows, 0).values
    return _weight(value.node for value in values if value.varies) / (planes * rows)


def scheme_operations(scheme, step=None):
    """For one step on the whole grid: the one that is named, or the only one."""
    (found,) = [scheme.steps[step]] if step else scheme.steps.values()
    has_fma = find_compiler().target.has_fma
    return sum(
        each.region.size * _weight(optimised(each.update.formula, each.regroups, has_fma).nodes)
        for each in found.operations
        if isinstance(each, Map | Reduce)
    )


def _weight(nodes):
    """A multiply-add negates for nothing."""
    counted = (node for node in nodes if isinstance(node, Apply) and node.op != "negative")
    return sum(np.dtype(node.dtype).itemsize / 4 for node in counted)
