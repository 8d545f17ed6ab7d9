"""The `numpy` back end: one step at a time, as written. It is the oracle for the others."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from hpcarrays.backends.kernel import Problem
from hpcarrays.backends.pieces import Piece, padded, paste
from hpcarrays.grid.box import Box
from hpcarrays.ir.arithmetic import evaluate
from hpcarrays.ir.formula import Apply, Literal, Read, arguments, count_uses
from hpcarrays.passes.types import Update
from hpcarrays.progress import working


class NumpyKernel:
    name = "numpy"

    def __init__(self, problem: Problem) -> None:
        self._problem = problem

    def advance(
        self, fields: Sequence[Sequence[Piece]], box: Box, steps: int, room: Box, threads: int
    ) -> list[Any]:
        domain = self._problem.domain
        updated = len(self._problem.update.formula.outputs)
        state = list(fields)
        for target in domain.targets(box, range(steps - 1, -1, -1)):
            with working(self.name, box.size):
                state[:updated] = ([new] for new in self._step(state, target))
        results = [Piece(room, np.empty(room.shape, new.data.dtype)) for (new,) in state[:updated]]
        for pieces, result in zip(state, results, strict=False):
            paste(pieces, result)
        return [result.data for result in results]

    def round_steps(self, shape: tuple[int, ...]) -> tuple[int, int]:
        return 1, 64

    def hold(self, fields: Sequence[Sequence[Piece]], box: Box, steps: int) -> list[Piece]:
        updated = len(self._problem.update.formula.outputs)
        return [own.copy(box) if i < updated else own for i, (own, *_) in enumerate(fields)]

    def prepare(
        self,
        fields: Sequence[Sequence[Piece]],
        box: Box,
        steps: int,
        results: Sequence[Piece],
        threads: int,
    ) -> Callable[[], None]:
        def run() -> None:
            for data, result in zip(self.advance(fields, box, steps, box, 1), results, strict=True):
                paste([Piece(box, data)], result)

        return run

    def _step(self, fields: Sequence[Sequence[Piece]], target: Box) -> Iterator[Piece]:
        domain = self._problem.domain
        window = target.grow(domain.reach)
        old = [padded(pieces, window, domain, field) for field, pieces in enumerate(fields)]

        def read(field: int, offset: tuple[int, ...]) -> Any:
            return old[field].view(target.shift(self._problem.on_array_axes(offset, 0))).data

        for field, value in enumerate(evaluate_update(self._problem.update, read)):
            new = old[field].copy(target)
            free = domain.free(field, target)
            if free.size:
                paste([Piece(target, np.broadcast_to(value, target.shape)).view(free)], new)
            yield new


def evaluate_update(update: Update, read: Callable[[int, tuple[int, ...]], Any]) -> list[Any]:
    """The outputs, where `read` gives the cells of a field at an offset."""
    formula = update.formula
    uses = count_uses(formula)
    values: dict[int, Any] = {}
    with np.errstate(all="ignore"):
        for position, node in enumerate(formula.nodes):
            if isinstance(node, Read):
                values[position] = read(node.field, node.offset)
            elif isinstance(node, Apply):
                values[position] = evaluate(node.op, [values[a] for a in node.args], node.dtype)
            else:
                number = node.value if isinstance(node, Literal) else update.scalars[node.slot]
                values[position] = np.dtype(node.dtype).type(number)
            for argument in arguments(node):
                uses[argument] -= 1
                if not uses[argument]:
                    del values[argument]
    return [values[output] for output in formula.outputs]
