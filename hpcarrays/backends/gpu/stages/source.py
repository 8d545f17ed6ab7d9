"""Writing a stage's kernel for a device: its statements here, its loop in `gpu/templates/`."""

from __future__ import annotations

from hpcarrays.backends.printer import Listing, LoopLevel, identifier, signed, type_name
from hpcarrays.backends.staged.work import StageForm
from hpcarrays.backends.templates import templates_of
from hpcarrays.ir.formula import Formula
from hpcarrays.ir.points import TAPS, TAPS_BEFORE

PLACE_WORDS = 5
"""The words for one buffer in a table: its origin, and its batch, plane, row and cell strides."""

_BOX_WORDS = 6
_TEMPLATES = templates_of("hpcarrays.backends.gpu")


def points_source(dtype: str, dialect: str, threads: int) -> str:
    """The kernels `inject`, `sample` and `transfer`."""
    return _TEMPLATES.get_template("points.c").render(
        dialect=dialect, type=type_name(dtype), threads=threads, taps=TAPS, before=TAPS_BEFORE
    )


def cells_source(dtype: str, dialect: str, threads: int) -> str:
    """The kernels `copy`, `put` and `pick`."""
    template = _TEMPLATES.get_template("cells.c")
    return template.render(dialect=dialect, type=type_name(dtype), threads=threads)


def merge_source(fold: str, dialect: str, threads: int) -> str:
    """The kernel `merge`, which takes the records of a fold's groups into its series."""
    return _TEMPLATES.get_template("merge.c").render(dialect=dialect, fold=fold, threads=threads)


def stage_source(formula: Formula, form: StageForm, dialect: str, threads: int) -> str:
    """The kernel `stage`, for an optimised formula."""
    names = [f"f{i}_{identifier(name)}" for i, name in enumerate(formula.fields)]
    types = list(map(type_name, formula.dtypes))
    for output, number in zip(formula.outputs, form.targets, strict=False):
        if number == len(names):
            names.append(f"f{number}_next")
            types.append(type_name(formula.nodes[output].dtype))
    boxes = PLACE_WORDS * len(names)
    listing = Listing(dialect, f"table[{boxes + _BOX_WORDS * len(form.targets)} + {{}}]")
    queued: list[list[int]] = [[] for _ in names]

    def read(field: int, z: int, y: int, x: int) -> str:
        # A buffer that has one cell for a whole row has that for each neighbour along it.
        name, x = names[field], x * form.in_rows[field]
        if not y and not x:
            queued[field].append(z)
            return f"{name}_z{signed(z)}"
        value = f"{name}[{z} * plane_{name} + {y} * row_{name} + {x}]"
        register = f"{name}_z{signed(z)}_y{signed(y)}_x{signed(x)}"
        return listing.define(register, types[field], value, LoopLevel.CELL)

    results, last = listing.add(formula, (0, 0, 0), read), []
    for i, (target, base) in enumerate(zip(form.targets, form.bases, strict=True)):
        value = results[i]
        if base is not None:
            value = f"IS_IN({boxes + _BOX_WORDS * i}, first + z) ? {value} : {read(base, 0, 0, 0)}"
        last.append(f"*{names[target]} = {value};")
    for i, (largest, result) in enumerate(zip(form.largest, results, strict=False)):
        last.append(
            f"total{i} = LARGER(total{i}, (f64){result});" if largest else f"total{i} += {result};"
        )
    if form.fold:
        last.append(f"TAKE({results[0]});")
    queues = [range(min(planes), max(planes) + 1) if planes else () for planes in queued]
    return _TEMPLATES.get_template("stage.c").render(
        name=identifier(formula.name),
        dialect=dialect,
        threads=threads,
        place_words=PLACE_WORDS,
        fields=[
            {
                "name": name,
                "type": types[i],
                "written": i in form.targets,
                "queue": [(z, f"{name}_z{signed(z)}") for z in queues[i]],
            }
            for i, name in enumerate(names)
        ],
        constants=listing.constants,
        body=listing.body + last,
        largest=form.largest,
        fold=form.fold,
        type=type_name(formula.nodes[formula.outputs[0]].dtype),
    )
