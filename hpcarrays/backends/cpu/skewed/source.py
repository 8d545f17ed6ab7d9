"""Writing and building a stage's C: its statements here, its loops in `cpu/templates/`."""

from __future__ import annotations

import ctypes
import dataclasses
import functools

import numpy as np

from hpcarrays.backends import printer
from hpcarrays.backends.cpu import cache
from hpcarrays.backends.cpu.compiler import Compiler, Target
from hpcarrays.backends.cpu.sweep.source import vector_operation
from hpcarrays.backends.kernel_axes import on_three_axes
from hpcarrays.backends.printer import identifier, signed, type_name
from hpcarrays.backends.templates import templates_of
from hpcarrays.ir.formula import Apply, Builder, Formula, Literal, Read, Scalar, renumbered
from hpcarrays.ir.scheme import TAPS, TAPS_BEFORE
from hpcarrays.passes.lowering import lower
from hpcarrays.passes.multiply_adds import fuse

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
    formula: Formula, along_rows: tuple[bool, ...], largest: tuple[bool, ...], compiler: Compiler
) -> tuple[Formula, ctypes.CDLL]:
    """The formula as it was rewritten, and its library. `along_rows` says which fields vary so.

    `largest` has the kind of each total. Sums keep the order in which they were written.
    """
    formula = fuse(lower(formula), compiler.target.has_fma)
    source = _write(formula, along_rows, largest, compiler.target)
    return formula, cache.load(source, identifier(formula.name), compiler)


def _write(
    formula: Formula, along_rows: tuple[bool, ...], largest: tuple[bool, ...], target: Target
) -> str:
    dtype = formula.dtypes[0]
    lanes = target.vector_bytes // np.dtype(dtype).itemsize
    names = [f"f{i}_{identifier(name)}" for i, name in enumerate(formula.fields)]
    shifted = lanes if target.vector_bytes == 64 else 0
    # Each row has its own sums, and those of two would not fit in the registers.
    together = (2, 1) if any(formula.footprint().reach[0]) and not largest else (1,)
    loops = [_Loop(formula, names, along_rows, largest, shifted, planes) for planes in together]
    constants = []
    for position, node in enumerate(formula.nodes):
        if isinstance(node, Scalar):
            number = f"*(const {type_name(node.dtype)} *)&given->scalars[{node.slot}]"
        elif isinstance(node, Literal):
            number = printer.literal(node)
        else:
            continue
        vector = f"v{type_name(node.dtype)}"
        constants.append(f"const {vector} c{position} = EACH_LANE({vector}, {number});")
    return _TEMPLATES.get_template("stage.c").render(
        name=identifier(formula.name),
        type=type_name(dtype),
        widths=[8 * np.dtype(dtype).itemsize],
        lanes=lanes,
        fields=names,
        constants=constants,
        loops=loops,
        largest=largest,
        summed=[total for total, is_largest in enumerate(largest) if not is_largest],
        widths_of_sums=[width for width in (8, 4, 2) if 8 * width <= target.vector_bytes],
    )


class _Loop:
    """The statements for a vector in each of `planes` planes, which share their loads.

    Those in `head` are the same all along a row, and those in `body` are not.
    With `lanes`, a cell's neighbours in its row are shifted out of aligned vectors of that length.
    """

    def __init__(
        self,
        formula: Formula,
        fields: list[str],
        along_rows: tuple[bool, ...],
        largest: tuple[bool, ...],
        lanes: int,
        planes: int,
    ) -> None:
        self._fields, self._along_rows, self._lanes = fields, along_rows, lanes
        self._defined: dict[str, str] = {}
        self._moving: set[str] = set()
        copies, last = Builder(), []
        for plane in range(planes):
            moved: list[int] = []
            names: list[str] = []
            for position, node in enumerate(formula.nodes):
                if isinstance(node, Read):
                    z, y, x = on_three_axes(node.offset)
                    node = dataclasses.replace(node, offset=(z + plane, y, x))
                moved.append(copies.add(renumbered(node, moved)))
                if isinstance(node, Read):
                    names.append(self._read(node.field, *node.offset))
                elif isinstance(node, Apply):
                    args = [names[arg] for arg in node.args]
                    value, kind = vector_operation(node, args), f"v{type_name(node.dtype)}"
                    moves = not self._moving.isdisjoint(args)
                    names.append(self._define(f"t{moved[-1]}", value, moves, kind))
                else:
                    names.append(f"c{position}")
            for field, output in enumerate(formula.outputs):
                if largest:
                    into = f"RAISE(largest{field}" if largest[field] else f"ADD(sum{field}"
                    last.append(f"{into}, {names[output]});")
                    continue
                old = self._read(field, plane, 0, 0)
                last.append(f"STORE({self._pointer(field, plane, 0)}, {names[output]}, {old});")
            # Rows are too short, and too many, for the processor to see which comes next.
            for field, name in enumerate(fields):
                if formula.ndim == 3 and along_rows[field]:
                    front = self._pointer(field, plane + formula.footprint(field).reach[0][1], 0)
                    last.append(f"__builtin_prefetch((char *){front} + {name}.row);")
        self.planes = planes
        self.head = [line for name, line in self._defined.items() if name not in self._moving]
        self.body = [line for name, line in self._defined.items() if name in self._moving] + last

    def _pointer(self, field: int, z: int, y: int) -> str:
        place = self._fields[field]
        if z or y:
            sign = 1 if (y or z) > 0 else -1
            nearer = self._pointer(field, z, y - sign) if y else self._pointer(field, z - sign, 0)
            value = f"MOVED({nearer}, {'-' * (sign < 0)}{place}.{'row' if y else 'plane'})"
        else:
            value = f"MOVED(row_{place}, {'x * sizeof(real)' if self._along_rows[field] else 0})"
        name = f"{place}_z{signed(z)}_y{signed(y)}"
        return self._define(name, value, self._along_rows[field], "pointer")

    def _read(self, field: int, z: int, y: int, x: int) -> str:
        pointer = self._pointer(field, z, y)
        if not self._along_rows[field]:
            return self._define(f"{pointer}_all", f"EACH_LANE(vector, *{pointer})", False)
        value = f"LOAD({pointer}, {x})"
        if self._lanes and (rest := x % self._lanes):
            low, high = (self._read(field, z, y, x - rest + more) for more in (0, self._lanes))
            value = f"SHIFTED({low}, {high}, {rest})"
        return self._define(f"{pointer}_x{signed(x)}", value, True)

    def _define(self, name: str, value: str, moves: bool, kind: str = "vector") -> str:
        if moves:
            self._moving.add(name)
        self._defined.setdefault(name, f"const {kind} {name} = {value};")
        return name
