"""Running a compiled stencil on a block."""

from __future__ import annotations

import array
import ctypes
import functools
import itertools
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from hpcarrays.backends.codegen.fusing import fuse, slot_values
from hpcarrays.backends.codegen.lowering import lower
from hpcarrays.backends.codegen.printer import identifier
from hpcarrays.backends.codegen.sums import regroup
from hpcarrays.backends.cpu import cache
from hpcarrays.backends.cpu.compiler import Compiler, find_compiler
from hpcarrays.backends.cpu.shape import KernelShape, choose_shape
from hpcarrays.backends.cpu.source import write_source
from hpcarrays.backends.cpu.threads import CORES, scratch
from hpcarrays.backends.cpu.tiling import choose_tiling
from hpcarrays.backends.kernel import Problem
from hpcarrays.backends.pieces import Piece, unrolled
from hpcarrays.layout.boundary import Constant, Word
from hpcarrays.layout.box import Box, Reach
from hpcarrays.layout.partition import Partition
from hpcarrays.stencils.expression import Program

T = TypeVar("T")

_RULES: dict[object, int] = {Word.PERIODIC: 0, Word.NEAREST: 1, Word.REFLECT: 2, Word.MIRROR: 3}
_CONSTANT = 4
_ENDLESS = 2**60
_building = threading.Lock()


class Built(NamedTuple):
    program: Program
    shape: KernelShape
    advance: Callable[..., int]


@functools.lru_cache(maxsize=256)
def _build(program: Program, reach: Reach, compiler: Compiler) -> Built:
    program = fuse(regroup(lower(program)), compiler.target.has_fma)
    shape = choose_shape(program, reach, compiler.target)
    source = write_source(program, shape, compiler.target)
    advance = cache.load(source, identifier(program.name), compiler).advance
    advance.argtypes = [ctypes.c_void_p] * 4 + [ctypes.c_int64]
    advance.restype = ctypes.c_int64
    return Built(program, shape, advance)


class CpuKernel:
    def __init__(self, problem: Problem) -> None:
        self._domain = domain = problem.domain
        axes = problem.axes
        batch = [axis for axis in range(len(domain.shape)) if axis not in axes]
        inner = max(batch, key=domain.shape.__getitem__, default=None)
        self._ndim = len(axes)
        self._outer = [axis for axis in batch if axis != inner]
        self._axes = (inner, axes[0] if axes[1:] else None, axes[1] if axes[2:] else None, axes[-1])
        self._reach = tuple(
            (max(reach),) * 2 if axis in domain.folding else reach
            for axis, reach in enumerate(domain.reach)
        )
        with _building:
            self._built = _build(problem.update.program, self._c(self._reach, (0, 0))[1:], find_compiler())
        self._scalars = slot_values(self._built.program, problem.update.scalars)
        self._grid = self._pack_grid()

    def _c(self, values: Sequence[T], missing: T) -> tuple[T, ...]:
        return tuple([missing if axis is None else values[axis] for axis in self._axes])

    def _pack_grid(self) -> bytes:
        domain, program = self._domain, self._built.program
        frames = [domain.frame(field) for field in range(len(program.outputs))]
        stored, computed = [], []
        for axis, (size, reach) in enumerate(zip(domain.shape, self._reach, strict=True)):
            if axis in domain.periodic:
                margins = [_ENDLESS] * 2
            else:
                margins = [0 if all(f[axis][side] for f in frames) else reach[side] for side in (0, 1)]
            stored.append((-margins[0], size + margins[1]))
            computed.append(stored[-1] if axis in domain.periodic else (0, size))
        self._stored = Box.of_spans(stored)
        words = [*self._c(domain.shape, 1), *self._pack_box(self._stored), *self._pack_box(Box.of_spans(computed))]
        packed = struct.pack(f"{len(words)}q", *words)
        for field, dtype in enumerate(program.dtypes):
            widths = self._c(domain.frame(field), (0, 0))
            for rules, frame in zip(self._c(domain.edges[field], (Word.NEAREST,) * 2), widths, strict=True):
                for rule, width in zip(rules, frame, strict=True):
                    constant = isinstance(rule, Constant)
                    value = np.array(rule.value if isinstance(rule, Constant) else 0, dtype).tobytes()
                    packed += struct.pack("2q8s", _CONSTANT if constant else _RULES.get(rule, 1), min(width, _ENDLESS), value)
        return packed

    def _pack_box(self, box: Box) -> list[int]:
        return [*self._c(box.start, 0), *self._c(box.stop, 1)]

    def advance(self, fields, box, steps, room, threads):
        domain, program = self._domain, self._built.program
        tiling = choose_tiling(self._built.shape, self._ndim, box, self._stored)
        sweeps = -(-steps // (1 if domain.single_step else tiling.steps))
        left = [steps * i // sweeps for i in range(sweeps, -1, -1)]
        targets = list(domain.targets(box, left[1:]))
        whole = Box(tuple(map(min, room.start, targets[0].start)), tuple(map(max, room.stop, targets[0].stop)))
        results = [Piece(whole, np.empty(whole.shape, dtype)) for dtype in program.dtypes[: len(program.outputs)]]
        fields = list(fields)
        with CORES.claim():
            for i, target in enumerate(targets):
                self._sweep(fields, results, target, left[i] - left[i + 1], i > 0, tiling, CORES.share(threads))
                fields[: len(results)] = [[result.view(target)] for result in results]
        return [result.view(room).data for result in results]

    def _sweep(self, fields, results, target, steps, in_place, tiling, threads):
        costs = [sum(r) * (8 if axis == self._axes[3] else 1) for axis, r in enumerate(self._reach)]
        split = Partition.compact(target.shape, threads, costs)
        jobs = []
        for index in split:
            part = split.box(index).shift(target.start)
            window = part.grow(self._reach, steps) & self._stored
            sources = [unrolled(pieces, window, self._domain) for pieces in fields]
            if in_place:
                for field, pieces in enumerate(sources[: len(results)]):
                    own = fields[field][0]
                    rims = [p.copy(b) for p in pieces for b in (p.box & window).minus(part)]
                    sources[field] = [own.view(part), *rims]
            def useful(axis, most):
                if axis is None: return 1
                if window.shape[axis] <= most: return part.shape[axis]
                n = -(-part.shape[axis] // max(1, most - steps * sum(self._reach[axis])))
                return -(-part.shape[axis] // n)
            rows, cells = useful(self._axes[2], tiling.rows), useful(self._axes[3], tiling.cells)
            jobs.append(functools.partial(self._run, sources, results, part, (steps, rows, cells, in_place)))
        CORES.run(jobs, threads)

    def _run(self, sources, results, part, settings):
        for outer in itertools.product(*(range(*part.spans[axis]) for axis in self._outer)):
            at = dict(zip(self._outer, outer, strict=True))
            chosen = [[p for p in pieces if all(p.box.start[a] <= i < p.box.stop[a] for a, i in at.items())] for pieces in sources]
            job = array.array("q", [*self._pack_box(part), *settings, *map(len, chosen)])
            for box, data in itertools.chain(results, *chosen):
                address = data.ctypes.data + sum((i - box.start[a]) * data.strides[a] for a, i in at.items())
                job.extend([address, *self._pack_box(box), *self._c(data.strides, 0)])
            needed = 0
            while True:
                memory = scratch(needed)
                needed = self._built.advance(job.buffer_info()[0], self._grid, self._scalars, memory.ctypes.data, len(memory))
                if needed <= len(memory): break
