"""Writing a formula's kernel: its names and statements here, its structure in `templates/`."""

from __future__ import annotations

import numpy as np

from hpcarrays.arrays import DType
from hpcarrays.backends.gpu.sweep.shapes import LaunchShape, plan_queues
from hpcarrays.backends.kernel_axes import reach_of
from hpcarrays.backends.printer import Listing, LoopLevel, identifier, signed, type_name
from hpcarrays.backends.templates import templates_of
from hpcarrays.ir.formula import Formula

_TEMPLATES = templates_of("hpcarrays.backends.gpu")


def write_source(formula: Formula, shape: LaunchShape, dialect: str) -> str:
    """The kernel `advance`, for a lowered and fused formula."""
    reach, updated = reach_of(formula), len(formula.outputs)
    names = [f"f{field}_{identifier(name)}" for field, name in enumerate(formula.fields)]
    fields = [_field(formula, field, name, shape, dialect) for field, name in enumerate(names)]

    # One copy of the formula for each of a thread's cells. They share what they have in common.
    listing = Listing(dialect, f"table[{6 * updated} + {{}}]")

    def read(field: int, z: int, y: int, x: int) -> str:
        register = _register(name := names[field], z, y, x)
        if shape.tiled:
            return f"{register}[step]"
        value = f"{name}[at + {z} * plane + {y} * size_x + {x}]"
        return listing.define(register, type_name(formula.dtypes[field]), value, LoopLevel.CELL)

    outputs = [listing.add(formula, (0, 0, cell), read) for cell in range(shape.width)]
    for field in range(updated):
        fields[field]["results"] = [of_cell[field] for of_cell in outputs]

    return _TEMPLATES.get_template("kernel.c").render(
        name=identifier(formula.name),
        dialect=dialect,
        shape=shape,
        reach=reach,
        margins=[before for before, _ in shape.halo(reach)],
        owned=shape.owned(reach),
        pad=shape.padding(reach),
        fields=fields,
        members=[".x", ".y", ".z", ".w"] if shape.width > 1 else [""],
        constants=listing.constants,
        body=listing.body,
    )


def field_starts(formula: Formula) -> list[int]:
    """Where each field starts in its buffer, in bytes per cell."""
    sizes, updated = [np.dtype(dtype).itemsize for dtype in formula.dtypes], len(formula.outputs)
    return [sum(sizes[updated * (field >= updated) : field]) for field in range(len(sizes))]


def _field(
    formula: Formula, field: int, name: str, shape: LaunchShape, dialect: str
) -> dict[str, object]:
    """What the template needs to know of one field."""
    dtype = formula.dtypes[field]
    described: dict[str, object] = {
        "name": name,
        "type": type_name(dtype),
        "vector": _vector(np.dtype(dtype), shape.width, dialect),
        "updated": field < len(formula.outputs),
        "start": field_starts(formula)[field],
    }
    if not shape.tiled:
        return described
    planes, shared = plan_queues(formula, field, shape.width)
    own = [(0, cell) for cell in range(shape.width) if planes]
    others = sorted(planes.keys() - own)
    top = planes[0, 0][-1] if planes else 0
    return described | {
        "top": top,
        "registers": [_register(name, z, *place) for place in planes for z in planes[place]],
        "moves": [
            (_register(name, z, *place), _register(name, z + 1, *place))
            for place in planes
            for z in planes[place][:-1]
        ],
        "arriving": [_register(name, top, *place) for place in own],
        "centres": [_register(name, 0, *place) for place in own],
        "published": [
            (cell, _register(name, shared or 0, 0, cell))
            for cell in sorted({x % shape.width for _, x in others})
        ],
        "received": [
            (
                _register(name, shared or 0, y, x),
                x % shape.width,
                y * shape.across + x // shape.width,
            )
            for y, x in others
        ],
    }


def _vector(dtype: DType, width: int, dialect: str) -> str:
    if width == 1:
        return type_name(dtype.name)
    if dtype.kind == "f":
        return f"{'float' if dtype.itemsize == 4 else 'double'}{width}"
    names = {1: "char", 2: "short", 4: "int", 8: "longlong" if dialect == "cuda" else "long"}
    return f"{'u' * (dtype.kind == 'u')}{names[dtype.itemsize]}{width}"


def _register(field: str, z: int, y: int, x: int) -> str:
    return f"{field}_z{signed(z)}_y{signed(y)}_x{signed(x)}"
