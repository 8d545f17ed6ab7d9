"""Writing and building a stage's C: its statements here, its loops in `cpu/templates/`."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import os
from typing import Any

import numpy as np

from hpcarrays.backends.codegen import printer
from hpcarrays.backends.codegen.axes import on_three_axes
from hpcarrays.backends.codegen.fusing import fuse
from hpcarrays.backends.codegen.lowering import lower
from hpcarrays.backends.codegen.printer import identifier, signed, type_name
from hpcarrays.backends.codegen.templates import templates_of
from hpcarrays.backends.cpu import cache
from hpcarrays.backends.cpu.compiler import Compiler, Target
from hpcarrays.backends.cpu.source import vector_operation
from hpcarrays.stencils.expression import Apply, Builder, Literal, Program, Read, Scalar, renumbered
from hpcarrays.stencils.schemes import TAPS, TAPS_BEFORE

_TEMPLATES = templates_of("hpcarrays.backends.cpu")


@functools.lru_cache(maxsize=16)
def build_driver(dtype: str, compiler: Compiler) -> ctypes.CDLL:
    source = _TEMPLATES.get_template("round.c").render(
        type=type_name(dtype), widths=[8 * np.dtype(dtype).itemsize], taps=TAPS, before=TAPS_BEFORE
    )
    library = cache.load(source, "round", compiler)
    library.sweep.argtypes, library.sweep.restype = [ctypes.c_void_p], None
    return library


@functools.lru_cache(maxsize=256)
def build_stage(
    program: Program, along_rows: tuple[bool, ...], compiler: Compiler
) -> tuple[Program, Any]:
    """The program as it was rewritten, and its function. `along_rows` says which fields vary so.

    Sums keep the order in which they were written.
    """
    program = fuse(lower(program), compiler.target.has_fma)
    source = _write(program, along_rows, compiler.target)
    return program, cache.load(source, identifier(program.name), compiler).stage


def _write(program: Program, along_rows: tuple[bool, ...], target: Target) -> str:
    dtype = program.dtypes[0]
    lanes = target.vector_bytes // np.dtype(dtype).itemsize
    names = [f"f{i}_{identifier(name)}" for i, name in enumerate(program.fields)]
    # Planes that are computed together share the loads of the planes around them.
    together = 4 if target.registers >= 32 else 2
    together = int(os.environ.get("P", together))
    if not any(program.footprint().reach[0]):
        together = 1
    shuffles = target.vector_bytes == 64 and not os.environ.get("U")
    loops = [
        _Loop(program, names, along_rows, lanes if shuffles else 0).of(planes)
        for planes in sorted({together, 1}, reverse=True)
    ]
    constants = []
    for position, node in enumerate(program.nodes):
        if isinstance(node, Scalar):
            number = f"*(const {type_name(node.dtype)} *)&given->scalars[{node.slot}]"
        elif isinstance(node, Literal):
            number = printer.literal(node)
        else:
            continue
        vector = f"v{type_name(node.dtype)}"
        constants.append(f"const {vector} c{position} = EACH_LANE({vector}, {number});")
    return _TEMPLATES.get_template("stage.c").render(
        name=identifier(program.name),
        type=type_name(dtype),
        widths=[8 * np.dtype(dtype).itemsize],
        lanes=lanes,
        fields=names,
        constants=constants,
        loops=loops,
    )


@dataclasses.dataclass
class _Loop:
    """With `lanes`, a cell's neighbours in its row are shifted out of aligned vectors."""

    program: Program
    fields: list[str]
    along_rows: tuple[bool, ...]
    lanes: int

    def of(self, planes: int) -> dict[str, Any]:
        self._body: dict[str, str] = {}
        self._rows: set[tuple[int, int, int]] = set()
        copies, stores = Builder(), []
        for plane in range(planes):
            moved: list[int] = []
            names: dict[int, str] = {}
            for position, node in enumerate(self.program.nodes):
                if isinstance(node, Read):
                    z, y, x = on_three_axes(node.offset)
                    node = dataclasses.replace(node, offset=(z + plane, y, x))
                moved.append(at := copies.add(renumbered(node, moved)))
                if isinstance(node, Read):
                    names[position] = self._read(node.field, *node.offset)
                elif isinstance(node, Apply):
                    value = vector_operation(node, [names[arg] for arg in node.args])
                    names[position] = self._define(f"t{at}", value, f"v{type_name(node.dtype)}")
                else:
                    names[position] = f"c{position}"
            for field, output in enumerate(self.program.outputs):
                old = self._read(field, plane, 0, 0)
                stores.append(f"STORE({self._row(field, plane, 0)}, {names[output]}, {old});")
        rows = [(self._row(*row), self.fields[row[0]], *row[1:]) for row in sorted(self._rows)]
        return {"planes": planes, "rows": rows, "body": [*self._body.values(), *stores]}

    def _row(self, field: int, z: int, y: int) -> str:
        self._rows.add((field, z, y))
        return f"{self.fields[field]}_z{signed(z)}_y{signed(y)}"

    def _read(self, field: int, z: int, y: int, x: int) -> str:
        row = self._row(field, z, y)
        if not self.along_rows[field]:
            return self._define(f"{row}_all", f"EACH_LANE(vector, *{row})")
        value = f"LOAD({row}, {x})"
        if self.lanes and (rest := x % self.lanes):
            low, high = (self._read(field, z, y, x - rest + more) for more in (0, self.lanes))
            value = f"SHIFTED({low}, {high}, {rest})"
        return self._define(f"{row}_x{signed(x)}", value)

    def _define(self, name: str, value: str, kind: str = "vector") -> str:
        self._body.setdefault(name, f"const {kind} {name} = {value};")
        return name
