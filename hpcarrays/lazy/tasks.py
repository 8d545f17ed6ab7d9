"""What the halo layer's tasks do when they run."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Protocol

from dask.task_spec import Task
from dask.typing import Key

from hpcarrays.backends.pieces import Piece, paste
from hpcarrays.errors import BadValueError
from hpcarrays.grid.box import Box
from hpcarrays.plan.halos import Halo
from hpcarrays.tracing.recording import Label, computing, span

Parcel = list[tuple[int, Piece]]
"""Pieces of fields, each with its field's number: a border, or halos on their way."""


Stream = Callable[[bool], AbstractContextManager[Any]]
"""Where a task's work is queued, by whether it is urgent. A device has a stream for each."""


class Work(Protocol):
    """What is done to a block between two exchanges. See `Kernel.advance`."""

    @property
    def label(self) -> Label | None:
        """None if it only moves cells."""
        ...

    def __call__(
        self, fields: Sequence[Sequence[Piece]], box: Box, steps: int, room: Box
    ) -> list[Any]: ...


class Chunk(NamedTuple):
    """Says that a task's input is a block of one field, or a tuple with a block of several."""

    fields: tuple[int, ...]
    box: Box


class Inputs(NamedTuple):
    """How to read a task's inputs. One that is not a chunk is a parcel."""

    fields: int
    chunks: tuple[Chunk | None, ...]

    def sort(self, values: Sequence[Any]) -> list[list[Piece]]:
        """The pieces of each field. Values beyond the last chunk only order the task."""
        fields: list[list[Piece]] = [[] for _ in range(self.fields)]
        for chunk, value in zip(self.chunks, values, strict=False):
            for field, piece in value if chunk is None else _pieces(chunk, value):
                fields[field].append(piece)
        return fields


class Call:
    """A task's function, with the arguments that are known when the graph is built.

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
        function: Callable[..., Any],
        *args: Any,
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

    def __call__(self, *values: Any) -> Any:
        with self.stream(self.urgent):
            return self.function(*self.args, *values)

    def __repr__(self) -> str:
        return self.function.__name__


def call_in(node: object) -> Call | None:
    """The call of a task, or of one of the tasks that Dask has fused into it."""
    if not isinstance(node, Task):
        return None
    if isinstance(node.func, Call):
        return node.func
    fused = node.args[0] if node.args and isinstance(node.args[0], dict) else {}
    return next(filter(None, map(call_in, fused.values())), None)


def address_of(home: Hashable) -> str | None:
    """Blocks with the same home share a process. A home that is a string names a worker."""
    return home if isinstance(home, str) else None


def advance_border(
    work: Work, inputs: Inputs, slabs: Sequence[Box], steps: int, *values: Any
) -> Parcel:
    fields = inputs.sort(values)
    # A result can be a view of the wider array that its first steps needed.
    return [
        (field, Piece(slab, data.copy()))
        for slab in slabs
        for field, data in enumerate(_do(work, "border", fields, slab, steps, slab))
    ]


def advance_block(
    work: Work, inputs: Inputs, inner: Box, block: Box, steps: int, *values: Any
) -> Any:
    """The block's next chunk. Unless `inner` is all of it, the last value is its border."""
    kind = "kernel" if inner == block else "interior"
    results = _do(work, kind, inputs.sort(values), inner, steps, block)
    for field, piece in values[-1] if inner != block else ():
        paste([piece], Piece(block, results[field]))
    return results[0] if len(results) == 1 else tuple(results)


def cut_halos(inputs: Inputs, halos: Sequence[Halo], *values: Any) -> Parcel:
    fields = inputs.sort(values)
    with span("pack", "pack"):
        return [
            (field, piece.copy(piece.box & box))
            for _, field, box in halos
            for piece in fields[field]
            if (piece.box & box).size
        ]


def receive(parcel: Parcel) -> Parcel:
    """Dask fetches a task's inputs only once all exist. This task has one, so it goes now."""
    return parcel


def pick(field: int, chunks: tuple[Any, ...]) -> Any:
    return chunks[field]


def _do(
    work: Work, kind: str, fields: Sequence[Sequence[Piece]], box: Box, steps: int, room: Box
) -> list[Any]:
    label = work.label
    with computing(kind, label, box.size * steps) if label else span("pack", "pad"):
        return work(fields, box, steps, room)


def _pieces(chunk: Chunk, value: Any) -> Iterator[tuple[int, Piece]]:
    arrays = value if len(chunk.fields) > 1 else (value,)
    for field, data in zip(chunk.fields, arrays, strict=True):
        if data.shape != chunk.box.shape:
            raise BadValueError(
                f"The chunk at {chunk.box.start} has shape {data.shape}, but its Dask array says "
                f"{chunk.box.shape}. Correct the chunks= of the call that made the array."
            )
        yield field, Piece(chunk.box, data)
