"""Which strategy takes a stencil less time on this processor.

A sweep keeps its operands in registers and the first cache, but computes the overlap of its tiles
twice, and moves every field at every step. Skewed tiles compute each cell once, and swap what is
only copied, but work from the second cache. So they win where tiles would overlap much: with many
fields, a long reach, or three dimensions.
"""

from __future__ import annotations

import math

from hpcarrays.backends.cpu.compiler import Target
from hpcarrays.backends.cpu.sweep.shape import choose_shape
from hpcarrays.backends.cpu.sweep.tiles import Tiler
from hpcarrays.backends.kernel_axes import KernelAxes, reach_of
from hpcarrays.ir.scheme import Scheme
from hpcarrays.passes.pipeline import optimised
from hpcarrays.plan.cost import Counts, skewed_cycles

_MARGIN = 1.1
"""How much cheaper skewed tiles must be, since they take more memory."""


def sweep_is_cheaper(scheme: Scheme, shape: tuple[int, ...], steps: int, target: Target) -> bool:
    """For a block of `shape` that takes `steps` steps."""
    assert scheme.stencil
    formula = optimised(scheme.stencil.update.formula, scheme.stencil.regroups, target.has_fma)
    kernel = choose_shape(formula, reach_of(formula), target)
    extent = KernelAxes(scheme.axes, len(shape)).pick([max(size, 1) for size in shape], 1)
    tiler, counts = Tiler(formula, kernel), Counts.of(formula)
    swept = tiler.cycles(extent, min(tiler.steps_per_sweep(extent), steps)) + counts.spill_cycles
    cells = max(math.prod(shape), 1)
    return swept <= _MARGIN * skewed_cycles(counts, kernel.lanes, extent[2], cells, steps)
