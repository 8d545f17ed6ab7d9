"""How a block's part of a field lies in memory: in aligned rows, with zeros around it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from hpcarrays.backends.pieces import Piece
from hpcarrays.backends.space import Message, Space
from hpcarrays.grid.box import Box
from hpcarrays.ir.scheme import Field

_SLACK = 160  # cells at either end, which vectors past a row's ends may load


@dataclass(frozen=True)
class Stored:
    """A cell is at `origin + strides @ cell`, in cells. The grid's first may be out of bounds.

    Attributes
    ----------
    live
        The cells that are held. Those around them that are read are zero, and each row shares
        them with the next.
    size, slots
        The bytes of one copy of the field, and how many follow each other. A field with several
        rolls: each step of a round says which it uses, and writes it before it is read.
    """

    memory: Any
    dtype: np.dtype[Any]
    live: Box
    origin: int
    strides: tuple[int, ...]
    space: Space
    size: int
    slots: int

    @classmethod
    def allocate(
        cls,
        space: Space,
        field: Field,
        room: Box,
        dtype: str,
        alignment: int,
        number: int,
        slots: int = 1,
    ) -> Stored:
        """`room` is all that is read. `number` differs between fields. It belongs in a lane."""
        varies = varying_axes(field)
        # Along an axis on which a field is broadcast, its one cell stands for all that are read.
        live = Box.of_spans(
            held if v else read
            for held, read, v in zip((room & field.box).spans, room.spans, varies, strict=True)
        )
        (low, high), (start, stop) = room.spans[-1], live.spans[-1]
        vectors = -(-stop // alignment) - start // alignment
        vectors = max(vectors, -(-max(high - start, stop - low) // alignment))
        # Rows, planes and fields that are a power of two apart would share the cache's sets.
        strides, size = [int(varies[-1])], vectors + (not vectors % 8) if varies[-1] else 1
        size *= alignment if varies[-1] else 1
        for axis in reversed(range(len(varies) - 1)):
            strides.insert(0, size * varies[axis])
            size *= room.shape[axis] if varies[axis] else 1
            size += alignment * (varies[-1] and not size // alignment % 2)
        first = -(-_SLACK // alignment) * alignment + 11 * alignment * (number % 6)
        corner = (*room.start[:-1], low - low % alignment)
        origin = first - sum(i * stride for i, stride in zip(corner, strides, strict=True))
        kind = np.dtype(dtype)
        size = (-(-(first + size + high - corner[-1] + _SLACK) // alignment) | 1) * alignment
        size *= kind.itemsize
        memory = space.zeros(size) if slots == 1 else space.undefined(size * slots)
        stored = cls(memory, kind, live, origin, tuple(strides), space, size, slots)
        if field.values is not None and live.size:
            values = np.broadcast_to(np.asarray(field.values, kind), field.box.shape)
            once = Box.of_spans(
                span if v else (first, first + 1)
                for span, first, v in zip(live.spans, field.box.start, varies, strict=True)
            )
            stored.write(once, values[once.within(field.box)])
        return stored

    @property
    def piece(self) -> Piece:
        return Piece(self.live, self.view(self.live))

    def origin_at(self, slot: int) -> int:
        return self.origin + int(slot) % self.slots * (self.size // self.dtype.itemsize)

    def view(self, box: Box, slot: int = 0) -> Any:
        size = self.dtype.itemsize
        first = self.origin_at(slot) + sum(
            i * s for i, s in zip(box.start, self.strides, strict=True)
        )
        first = first if box.size else 0  # An empty box may lie outside the memory.
        strides = tuple(stride * size for stride in self.strides)
        return self.space.strided(self.memory, first * size, box.shape, strides, self.dtype)

    def write(self, box: Box, values: Any) -> None:
        """Copy from the host. It belongs in a lane."""
        host = np.broadcast_to(np.asarray(values, self.dtype), box.shape)
        self.view(box)[(slice(None),) * len(box.start)] = self.space.from_chunk(host)


def varying_axes(field: Field) -> tuple[bool, ...]:
    if field.values is None:
        return (True,) * len(field.box.start)
    return tuple(size > 1 for size in np.shape(field.values))


def rows_of(series: Message, dtype: str, points: int) -> Any:
    """A series on the host, by step and point."""
    return series.host.view(dtype).reshape(-1, points) if points else np.zeros((0, 0), dtype)
