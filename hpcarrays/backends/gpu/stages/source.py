"""Writing a stage's kernel for a device: its statements here, its loop in `gpu/templates/`."""

from __future__ import annotations

import functools

from hpcarrays.backends import printer
from hpcarrays.backends.gpu.sweep.source import cell_operation
from hpcarrays.backends.kernel_axes import on_three_axes
from hpcarrays.backends.printer import identifier, signed, type_name
from hpcarrays.backends.templates import templates_of
from hpcarrays.ir.formula import Apply, Formula, Literal, Scalar
from hpcarrays.ir.scheme import TAPS, TAPS_BEFORE
from hpcarrays.passes.lowering import lower
from hpcarrays.passes.multiply_adds import fuse

_TEMPLATES = templates_of("hpcarrays.backends.gpu")


@functools.lru_cache(maxsize=256)
def prepared(formula: Formula) -> Formula:
    """Sums keep the order in which they were written."""
    return fuse(lower(formula), has_fma=True)


def points_source(dtype: str, dialect: str, threads: int) -> str:
    return _TEMPLATES.get_template("points.c").render(
        dialect=dialect, type=type_name(dtype), threads=threads, taps=TAPS, before=TAPS_BEFORE
    )


def stage_source(
    formula: Formula,
    dialect: str,
    threads: int,
    largest: tuple[bool, ...] = (),
    broadcast: frozenset[int] = frozenset(),
) -> str:
    """The kernel `stage`, for a `prepared` formula.

    `largest` has the kind of each total. The fields numbered in `broadcast` store one cell for a
    whole row, so that a neighbour along the row is that same cell.
    """
    fields = [f"f{i}_{identifier(name)}" for i, name in enumerate(formula.fields)]
    queued: list[list[int]] = [[] for _ in fields]
    names: list[str] = []
    constants, body = [], []
    for position, node in enumerate(formula.nodes):
        name = f"t{position}"
        start = f"const {type_name(node.dtype)} {name} ="
        if isinstance(node, Literal):
            constants.append(f"{start} {printer.literal(node)};")
        elif isinstance(node, Scalar):
            slot = f"table[{4 * len(fields) + node.slot}]"
            constants.append(f"{start} *(GLOBAL const {type_name(node.dtype)} *)&{slot};")
        elif isinstance(node, Apply):
            body.append(f"{start} {cell_operation(node, [names[a] for a in node.args], dialect)};")
        else:
            field, (z, y, x) = fields[node.field], on_three_axes(node.offset)
            x = 0 if node.field in broadcast else x
            if y or x:
                body.append(f"{start} {field}[{z} * plane_{field} + {y} * row_{field} + {x}];")
            else:
                name = f"{field}_z{signed(z)}"
                queued[node.field].append(z)
        names.append(name)
    for i, result in enumerate(names[output] for output in formula.outputs):
        if not largest:
            body.append(f"*{fields[i]} = {result};")
        elif largest[i]:
            body.append(f"total{i} = LARGER(total{i}, (f64){result});")
        else:
            body.append(f"total{i} += {result};")
    queues = [range(min(planes), max(planes) + 1) if planes else () for planes in queued]
    return _TEMPLATES.get_template("stage.c").render(
        name=identifier(formula.name),
        dialect=dialect,
        threads=threads,
        type=type_name(formula.dtypes[0]),
        fields=[
            {
                "name": field,
                "updated": not largest and i < len(formula.outputs),
                "queue": [(z, f"{field}_z{signed(z)}") for z in queues[i]],
            }
            for i, field in enumerate(fields)
        ],
        constants=constants,
        body=body,
        largest=largest,
    )
