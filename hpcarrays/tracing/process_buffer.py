"""The events of one process, in the form in which a worker sends them to the script."""

from __future__ import annotations

import socket
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from hpcarrays.tracing import recording
from hpcarrays.tracing.kinds import KERNELS
from hpcarrays.tracing.recording import Detail, Place, Recorder

if TYPE_CHECKING:
    from hpcarrays.tracing.clocks import Ping


class BufferedEvent(NamedTuple):
    """A frozen copy of a `recording.Event`. One that had not ended ends when it was copied."""

    place: Place
    kind: str
    name: str
    begin: int
    end: int
    cells: int
    size: int
    detail: Detail


@dataclass
class ProcessBuffer:
    """What one process has recorded, on its own clock. `name` is set for a Dask worker.

    If the buffer was full, `dropped` counts the events that were lost, from the time `cut` on.
    """

    events: list[BufferedEvent]
    dropped: int
    cut: int
    host: str
    bandwidths: dict[str, float] = field(default_factory=dict)
    name: str = ""
    pings: Sequence[Ping] = ()

    @classmethod
    def of(cls, recorder: Recorder) -> ProcessBuffer:
        kept, now = list(recorder.events), recording.clock()
        events = [
            BufferedEvent(e.place, e.kind, e.name, e.begin, e.end or now, e.cells, e.size, e.detail)
            for e in kept
        ]
        return cls(events, recorder.dropped, recorder.cut, socket.gethostname())

    @property
    def backends(self) -> set[str]:
        """The back ends on which its kernels ran."""
        return {str(e.detail) for e in self.events if e.kind in KERNELS and e.detail}
