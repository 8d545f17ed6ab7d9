"""What every back end offers for a scheme, and how one is chosen."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from hpcarrays.backends.choice import is_on_device, with_fallback
from hpcarrays.backends.space import Message
from hpcarrays.backends.staged.storage import Stored
from hpcarrays.grid.box import Box
from hpcarrays.ir.scheme import Operation, Scheme, Stage, Total, Transfer
from hpcarrays.plan.dependences import Access


class Work(NamedTuple):
    """An operation in a round, at the round's step `step`, on `box`. `parts` of that are wanted."""

    operation: Operation
    step: int
    box: Box
    parts: Sequence[Box]

    @property
    def access(self) -> Access:
        return self.operation.access._replace(region=self.box)


class Holdings(NamedTuple):
    """What a block keeps. A series has a row for each step of a round.

    Its columns are all the points of a deposit, or those of a sampling that are in `own`. `slots`
    has, for each step of the round that is about to run, the copy of the rolling fields to use.
    """

    own: Box
    fields: Mapping[str, Stored]
    series: Mapping[str, Message]
    slots: Any = (0,)

    def rolling(self, operation: Operation) -> list[tuple[int, Stored]]:
        """Those of a stage's fields that roll, each with its position."""
        names = operation.fields if isinstance(operation, Stage) else ()
        return [(i, self.fields[n]) for i, n in enumerate(names) if self.fields[n].slots > 1]


class Engine(Protocol):
    """A scheme's kernels.

    Attributes
    ----------
    alignment
        The cells whose number is a multiple of this start a vector, in every row of every field.
    """

    name: str
    alignment: int

    def round_steps(self, shape: tuple[int, ...]) -> int:
        """The steps in a round that suit a block of that shape, if it exchanges nothing."""
        ...

    def prepare(self, held: Holdings, works: Sequence[Work], threads: int) -> Callable[[], Any]:
        """A call that does the works, as if one after the other. It belongs in a lane.

        If they have totals, it returns an array with those along its last axis, in parts, as
        `totals_of` lists them. Their bits depend neither on `threads` nor on timing.
        """
        ...


def totals_of(works: Iterable[Work]) -> list[Total]:
    """The columns of a round's result. A total that several works take has one for each."""
    return [total for work in works for total in getattr(work.operation, "totals", ())]


def first_columns(works: Iterable[Work]) -> list[int]:
    """Where each work's totals start among `totals_of` them all."""
    counts = [len(totals_of([work])) for work in works]
    return list(itertools.accumulate(counts, initial=0))[:-1]


def effort_of(scheme: Scheme, works: Iterable[Work]) -> tuple[int, int]:
    """Cells times steps, and the bytes moved if each step passes once over each field."""
    cells: Counter[int] = Counter()
    moved: Counter[tuple[int, str, int]] = Counter()
    for operation, step, _, parts in works:
        if isinstance(operation, Stage | Transfer):
            size = sum([part.size for part in parts])
            cells[step] = max(cells[step], size)
            for way, names in enumerate(operation.access[1:]):
                for name in names:
                    if scheme.fields[name].values is None:
                        moved[step, name, way] = max(moved[step, name, way], size)
    return cells.total(), moved.total() * np.dtype(scheme.dtype).itemsize


def open_engine(scheme: Scheme, backend: str) -> Engine:
    from hpcarrays.backends.oracle import NumpyEngine

    if is_on_device(backend):
        from hpcarrays.backends.gpu.stages.executor import GpuEngine

        return GpuEngine(scheme, backend)

    def compiled() -> Engine:
        from hpcarrays.backends.cpu.skewed.executor import CpuEngine

        return CpuEngine(scheme)

    return with_fallback(backend, compiled, lambda: NumpyEngine(scheme))
