"""What the halo layer's tasks do when they run."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, Protocol, cast

from dask.task_spec import Task
from dask.typing import Key

from hpcarrays.arrays import Array
from hpcarrays.backends.pieces import Piece, paste
from hpcarrays.errors import BadValueError
from hpcarrays.grid.box import Box
from hpcarrays.plan.halos import Halo
from hpcarrays.tracing.recording import Label, computing, span

HaloPacket = list[tuple[int, Piece]]
"""Pieces of fields, each with its field's number: a border, or halos on their way."""

BlockValue = Array | tuple[Array, ...]
"""The result of a block's task: a chunk, or one for each field if several are updated."""

TaskValue = BlockValue | HaloPacket

Stream = Callable[[bool], AbstractContextManager[object]]
"""Where a task's work is queued, by whether it is urgent. A device has a stream for each."""


class BlockWork(Protocol):
    """What is done to a block between two exchanges. See `Strategy.advance`."""

    @property
    def label(self) -> Label | None:
        """None if it only moves cells."""
        ...

    def __call__(
        self, fields: Sequence[Sequence[Piece]], box: Box, steps: int, room: Box
    ) -> list[Array]: ...


class ChunkInput(NamedTuple):
    """Describes a task's input that is a block: of one field, or a tuple with several."""

    fields: tuple[int, ...]
    box: Box


class InputLayout(NamedTuple):
    """Describes a task's inputs: a `ChunkInput` for each block, and None for each packet."""

    fields: int
    chunks: tuple[ChunkInput | None, ...]

    def sort(self, values: Sequence[TaskValue]) -> list[list[Piece]]:
        """The pieces of each field. Values beyond the last chunk only order the task."""
        fields: list[list[Piece]] = [[] for _ in range(self.fields)]
        for chunk, value in zip(self.chunks, values, strict=False):
            for field, piece in cast(HaloPacket, value) if chunk is None else _pieces(chunk, value):
                fields[field].append(piece)
        return fields


class PinnedCall:
    """A task's function and the worker to run it on, with the arguments that are already known.

    Attributes
    ----------
    worker
        The address of the worker to run on, if there is one. `pinning` reads it.
    homed
        Input chunks that are best made on that worker too.
    urgent
        Whether another worker waits for the result.
    """

    __slots__ = ("args", "function", "homed", "stream", "urgent", "worker")

    def __init__(
        self,
        function: Callable[..., object],
        *args: object,
        worker: str | None,
        homed: Sequence[Key] = (),
        urgent: bool = False,
        stream: Stream = nullcontext,
    ) -> None:
        self.function = function
        self.args = args
        self.worker = worker
        self.homed = homed
        self.urgent = urgent
        self.stream = stream

    def __call__(self, *values: object) -> object:
        with self.stream(self.urgent):
            return self.function(*self.args, *values)

    def __repr__(self) -> str:
        return self.function.__name__


def call_in(node: object) -> PinnedCall | None:
    """The call of a task, or of one of the tasks that Dask has fused into it."""
    if not isinstance(node, Task):
        return None
    if isinstance(node.func, PinnedCall):
        return node.func
    fused = node.args[0] if node.args and isinstance(node.args[0], dict) else {}
    return next(filter(None, map(call_in, fused.values())), None)


def address_of(home: Hashable) -> str | None:
    """The address of the worker that a home names, or None if it names none."""
    return home if isinstance(home, str) else None


def advance_border(
    work: BlockWork, inputs: InputLayout, slabs: Sequence[Box], steps: int, *values: TaskValue
) -> HaloPacket:
    """The next values of a block's border, which is made up of `slabs`."""
    fields = inputs.sort(values)
    # A result can be a view of the wider array that its first steps needed.
    return [
        (field, Piece(slab, data.copy()))
        for slab in slabs
        for field, data in enumerate(_run_work(work, "border", fields, slab, steps, slab))
    ]


def advance_block(
    work: BlockWork, inputs: InputLayout, inner: Box, block: Box, steps: int, *values: TaskValue
) -> BlockValue:
    """The block's next chunk. Unless `inner` is all of it, the last value is its border."""
    kind = "kernel" if inner == block else "interior"
    results = _run_work(work, kind, inputs.sort(values), inner, steps, block)
    for field, piece in cast(HaloPacket, values[-1]) if inner != block else ():
        paste([piece], Piece(block, results[field]))
    return results[0] if len(results) == 1 else tuple(results)


def cut_halos(inputs: InputLayout, halos: Sequence[Halo], *values: TaskValue) -> HaloPacket:
    """Copy the halos out of a block, so that only they travel to another worker."""
    fields = inputs.sort(values)
    with span("pack", "pack"):
        return [
            (field, piece.copy(piece.box & box))
            for _, field, box in halos
            for piece in fields[field]
            if (piece.box & box).size
        ]


def receive(packet: HaloPacket) -> HaloPacket:
    """Pass a packet on, at the worker that needs it, so that it travels at once.

    Dask fetches a task's inputs only once all exist, and this task has only one.
    """
    return packet


def pick(field: int, chunks: tuple[Array, ...]) -> Array:
    return chunks[field]


def _run_work(
    work: BlockWork, kind: str, fields: Sequence[Sequence[Piece]], box: Box, steps: int, room: Box
) -> list[Array]:
    label = work.label
    with computing(kind, label, box.size * steps) if label else span("pack", "pad"):
        return work(fields, box, steps, room)


def _pieces(chunk: ChunkInput, value: TaskValue) -> Iterator[tuple[int, Piece]]:
    arrays = cast("tuple[Array, ...]", value if len(chunk.fields) > 1 else (value,))
    for field, data in zip(chunk.fields, arrays, strict=True):
        if data.shape != chunk.box.shape:
            raise BadValueError(
                f"The chunk at {chunk.box.start} has shape {data.shape}, but its Dask array says "
                f"{chunk.box.shape}. Correct the chunks= of the call that made the array."
            )
        yield field, Piece(chunk.box, data)
