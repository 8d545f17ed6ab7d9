"""The schemes of the derivative of a shot by the model, and of its adjoint.

A step is  pₙ₊₁ − 2 pₙ + pₙ₋₁ = c qₙ,  where qₙ has the differences, the layers and the source. So
with hₙ = pₙ − pₙ₋₁, a change δc acts as the source (δc / c) (hₙ₊₁ − hₙ).

The adjoint field times c, u, takes the same step backwards, with the layers transposed and the
receivers as sources. Summed by parts, the derivative by c is  Σ hₙ (uₙ − uₙ₊₁) / c².
"""

from __future__ import annotations

from typing import Any

import numpy as np

from hpcarrays.errors import BadTypeError, BadValueError
from hpcarrays.grid.box import Box
from hpcarrays.io.unit_names import parse_unit, stated_units
from hpcarrays.ir.scheme import Deposit, Field, Operation, Points, Sampling, Scheme, Stage

from . import stages
from .medium import Medium, on_host
from .scheme import COURANT, PRESSURE, SOURCE, TRACES, Grid

CHANGE, CONTRAST, IMAGE, RESIDUAL = "change", "contrast", "image", "residual"
PLAIN, RECORDING, ADJOINT = range(3)
"""The courses of `adjoint_scheme`."""

_SECOND = "second_"


def born_scheme(grid: Grid, source: Points, receivers: Points, frequency: float) -> Scheme:
    fields, cycle = _fields(grid) | {CONTRAST: Field(Box.of_shape(grid.shape))}, []
    for first, second in (_names(0), _names(1)):
        step: list[Operation] = [Sampling(second["p"], TRACES, receivers)]
        step += grid.stages(first, fields, frequency, "recording")
        step += [Deposit(first["new"], COURANT, SOURCE, source)]
        step += grid.stages(second, fields, frequency, prefix=_SECOND)
        names = first | {"scattered": second["new"], "contrast": CONTRAST}
        cycle.append((*step, Stage.of(stages.scatter(grid.ndim), names, grid.moving, grid.dtype)))
    return Scheme(grid.shape, grid.dtype, fields, tuple(cycle))


def adjoint_scheme(grid: Grid, source: Points, receivers: Points, frequency: float) -> Scheme:
    """Recording step n leaves hₙ in `CHANGE`. The adjoint's step from uₙ to uₙ₋₁ reads it."""
    fields = _fields(grid) | {IMAGE: Field(Box.of_shape(grid.shape), local=True)}
    cycle: list[tuple[Operation, ...]] = []
    for duty in ("wave", "recording"):
        for first, _ in (_names(0), _names(1)):
            sampling, step = (
                Sampling(first["p"], TRACES, receivers),
                grid.stages(first, fields, frequency, duty),
            )
            cycle.append((sampling, *step, Deposit(first["new"], COURANT, SOURCE, source)))
    for _, second in (_names(0), _names(1)):
        step = grid.stages(second, fields, frequency, "adjoint", _SECOND)
        cycle.append((*step, Deposit(second["new"], COURANT, RESIDUAL, receivers)))
    return Scheme(grid.shape, grid.dtype, fields, tuple(cycle), courses=3)


def contrast_of(medium: Medium, dvp: Any) -> Any:
    """δv / v, on the solver's axes."""
    ours = stated_units(medium.given.attrs) or "m/s"
    theirs = stated_units(getattr(dvp, "attrs", {})) or ours
    if parse_unit(theirs) != parse_unit(ours):
        raise BadValueError(f"dvp is in {theirs}, and the model in {ours}. Give both in the same.")
    values = medium.arranged(medium.like(dvp, "dvp"))
    if values.dtype.kind not in "iuf":
        raise BadTypeError(f"dvp holds {values.dtype}. Give real numbers.")
    if not on_host(np.isfinite(values).all()):
        raise BadValueError("dvp holds NaN or infinity. Fill those, as with dvp.fillna(0).")
    return values / medium.per_log_velocity()


def _fields(grid: Grid) -> dict[str, Field]:
    whole = Box.of_shape(grid.shape)
    names = (*PRESSURE, COURANT, *(_SECOND + name for name in PRESSURE))
    return dict.fromkeys(names, Field(whole)) | {CHANGE: Field(whole, local=True)}


def _names(phase: int) -> tuple[dict[str, str], dict[str, str]]:
    """For the shot's own wave, and for the second one."""
    p, new = PRESSURE[phase], PRESSURE[1 - phase]
    turns = {"p": p, "old": new, "new": new}
    shared = {"c": COURANT, "change": CHANGE, "image": IMAGE}
    return shared | turns, shared | {key: _SECOND + name for key, name in turns.items()}
