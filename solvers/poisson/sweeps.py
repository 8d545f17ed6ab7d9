"""Each level's fields, and the sweeps that it makes of the stencils."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hpcarrays.frontend.stencil import Stencil, formula_of
from hpcarrays.grid.box import Box
from hpcarrays.ir.scheme import AxisMap, Field, Operation, Scheme, Stage, Total, Transfer
from hpcarrays.runtime.sweeping import Sweep

from .axes import Axis, Coarsening, all_nodes, unknown_nodes
from .stencils import Form, chebyshev_weights

BELOW = "below_"
"""Before a field's name, that field of the next level."""

_SMOOTHINGS = 2  # An even number, so that they end in z.
_NUMBERS = ("source", "shift", "scale", "alpha", "beta", "step", "mean")
_TOTALS = {name: Total(name) for name in ("rr", "rz", "pAp", "zAp", "ApMAp", "zAz", "sum")}
_TOTALS |= {name: Total(name, largest=True) for name in ("top", "top_z")}


@dataclass(frozen=True)
class Layout:
    """One level. `coarsening` leads to the next, if there is multigrid."""

    axes: Sequence[Axis]
    form: Form
    dtype: str
    coarsening: Sequence[Coarsening]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def periodic(self) -> frozenset[int]:
        return frozenset(number for number, axis in enumerate(self.axes) if axis.periodic)

    @property
    def coefficients(self) -> list[str]:
        """The matrix's fields that are whole grids."""
        return [name for name in self.form.matrix if name[0] not in "gw"]

    def scheme(self, sweeps: dict[str, Sweep]) -> Scheme:
        whole, ndim = all_nodes(self.axes), len(self.axes)
        names = ["r", *["z", "t"] * bool(self.coarsening), *["x", "b", "p"] * self.form.finest]
        fields = {name: Field(whole) for name in (*names, *self.coefficients)}
        for number, axis in enumerate(self.axes):
            shape = [-1 if each == number else 1 for each in range(ndim)]
            for kind, values in (("g", axis.conductances), ("w", axis.widths)):
                # What is the same along a row is worked out once for it, divisions too.
                even = number == ndim - 1 and axis.is_even and not self.form.varies
                values = values[1 % axis.size] if even else axis.on_span(values)
                fields[f"{kind}{number}"] = Field(whole, values.reshape(shape))
        for name in _NUMBERS if self.form.finest else ():
            fields[name] = Field(whole, np.zeros((1,) * ndim))
        cycle = tuple(sweep.operations for sweep in sweeps.values())
        return Scheme(self.shape, self.dtype, fields, cycle, self.periodic)

    def finest_sweeps(self, jacobi: bool, singular: bool, per_k: float) -> dict[str, Sweep]:
        form, stage = self.form, self._stage
        sweeps = {"residual": Sweep((stage(form.residual()), stage(form.norms())), ("x",))}
        sweeps["largest"] = Sweep((stage(form.largest()),))
        sweeps["centre x"] = Sweep((stage(form.centre(), u="x"),))
        if singular:
            sweeps["mean"] = Sweep((stage(form.weighted_sum()),))
            sweeps["centre r"] = Sweep((stage(form.centre(), u="r"),))
        if form.varies:
            whole = all_nodes(self.axes)
            faces = (stage(form.conductance(axis), whole, per_k=per_k) for axis in range(form.ndim))
            sweeps["faces"] = Sweep(tuple(faces), ("x",))
        if not self.coarsening:
            steps = form.descend(), form.move_and_turn(jacobi), form.products(jacobi)
            return sweeps | {"iterate": Sweep(tuple(map(stage, steps)), ("p", "r"))}
        # An iteration's updates go with the cycle's first half, and its products with the second.
        cycle = self.cycle_sweeps()
        updates = map(stage, (form.turn_and_move(), form.descend(), form.sizes()))
        cycle["down"] = Sweep((*updates, *cycle["down"].operations), ("p", "z", "r"))
        cycle["up"] = Sweep((*cycle["up"].operations, stage(form.corrected_products())), ("z",))
        return sweeps | cycle

    def cycle_sweeps(self) -> dict[str, Sweep]:
        form, stage = self.form, self._stage
        omegas = chebyshev_weights(form.ndim, _SMOOTHINGS)
        turns: list[dict[str, Any]] = [
            {"new": "tz"[i % 2], "old": "zt"[i % 2], "omega": w} for i, w in enumerate(omegas)
        ]
        smoothing = [stage(form.smoothing(), **turn) for turn in turns]
        down = [each.down() for each in self.coarsening]
        first = stage(form.first_smoothing(), **turns[0])
        restrict = self._transfer("t", "r", down)
        correct: list[Operation] = [self._transfer("z", "z", [c.up() for c in self.coarsening])]
        correct += [stage(form.mask())] if form.masked and form.finest else []

        setting_up: list[Operation] = []
        for axis, each in enumerate(self.coarsening if form.varies else ()):
            maps = [*down[:axis], each.faces_down(), *down[axis + 1 :]]
            setting_up.append(self._transfer(f"T{axis}", f"T{axis}", maps))
        if form.masked:
            setting_up += [stage(form.sink_for_below()), self._transfer("t", "sink", down)]
        return {
            "down": Sweep((first, *smoothing[1:], stage(form.defect()), restrict), ("r",)),
            # The halos of r are still those of the way down.
            "up": Sweep((*correct, *smoothing), ("z",)),
            "coarsen": Sweep(tuple(setting_up)),
        }

    def _stage(self, stencil: Stencil, region: Box | None = None, **given: Any) -> Stage:
        """An argument is by default the field or the total of its name."""
        args = {name: _TOTALS.get(name, name) for name in formula_of(stencil).fields} | given
        return Stage.of(stencil, args, region or unknown_nodes(self.axes), self.dtype)

    def _transfer(self, field: str, other: str, maps: Sequence[AxisMap]) -> Transfer:
        region = (all_nodes if field[0] == "T" else unknown_nodes)(self.axes)
        return Transfer(field, BELOW + other, tuple(maps), region, down=field != "z")
