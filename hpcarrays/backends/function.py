"""Advancing a block with a user's own array function, in place of a stencil."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hpcarrays.backends.concatenation import joined, takes_assignment
from hpcarrays.backends.pieces import Piece, padded, paste
from hpcarrays.errors import BadTypeError, BadValueError
from hpcarrays.grid.boundary import Word
from hpcarrays.grid.box import Box
from hpcarrays.plan.domain import Domain
from hpcarrays.tracing.recording import Label

_ADVICE = (
    "With steps or border_first, it must keep the shape of its first block.",
    "With steps or border_first, it must keep the dtype: convert its result, or the array.",
)


@dataclass(frozen=True)
class FunctionSteps:
    """Steps of a local function, whose result replaces its first array.

    Attributes
    ----------
    narrowed
        Per field, the index that undoes its broadcasting to the grid.
    """

    function: Callable[..., Any]
    name: str
    keywords: Mapping[str, Any]
    domain: Domain
    narrowed: tuple[tuple[Any, ...], ...]

    @property
    def label(self) -> Label:
        return Label(self.name)

    def __call__(
        self, fields: Sequence[Sequence[Piece]], box: Box, steps: int, room: Box
    ) -> list[Any]:
        state = list(fields)
        if not box.size:
            return [np.empty_like(state[0][0].data, shape=room.shape)]
        for target in self.domain.targets(box, range(steps - 1, -1, -1)):
            blocks = [padded_block(p, target, self.domain, field) for field, p in enumerate(state)]
            arrays = [b.data[index] for b, index in zip(blocks, self.narrowed, strict=True)]
            result = self.function(*arrays, **self.keywords)
            check_result(self.name, result, blocks[0].box.shape, blocks[0].data.dtype, _ADVICE)
            state[0] = [Piece(blocks[0].box, result).view(target)]
        if room == box:
            return [state[0][0].data]
        whole = Piece(room, np.empty_like(state[0][0].data, shape=room.shape))
        paste(state[0], whole)
        return [whole.data]


def window_of(box: Box, domain: Domain, field: int) -> Box:
    """`box` with a field's halo. A fixed side, which `map_overlap` calls "none", gets nothing."""
    grown = box.grow(domain.footprints[field].reach)
    return Box.of_spans(
        (
            max(low, 0) if before is Word.FIXED else low,
            min(high, n) if after is Word.FIXED else high,
        )
        for (low, high), (before, after), n in zip(
            grown.spans, domain.edges[field], domain.shape, strict=True
        )
    )


def padded_block(pieces: Sequence[Piece], box: Box, domain: Domain, field: int) -> Piece:
    """A new, contiguous array, which the function is free to change."""
    window = window_of(box, domain, field)
    if not takes_assignment(pieces[0].data):
        return joined(pieces, window, domain, field)
    data = padded(pieces, window, domain, field, gaps=False).data
    return Piece(window, data if data.flags.c_contiguous else data.copy())


def check_result(
    name: str, result: Any, shape: Sequence[int | None], dtype: Any, advice: tuple[str, str]
) -> None:
    """A size or a dtype that is None may be anything. `advice` is for each of the two faults."""
    if not hasattr(result, "shape"):
        raise BadTypeError(f"{name} returned {type(result).__name__}. It must return an array.")
    sizes = zip(result.shape, shape, strict=False)
    if len(result.shape) != len(shape) or any(wanted not in (n, None) for n, wanted in sizes):
        raise BadValueError(
            f"{name} returned shape {result.shape} where {tuple(shape)}, with the halo, was "
            f"expected. {advice[0]}"
        )
    if dtype is not None and result.dtype.name != dtype.name and dtype.kind not in "SU":
        raise BadTypeError(
            f"{name} returned dtype {result.dtype} where {dtype} was expected. {advice[1]}"
        )
