"""Finding a team for a run, and a new one whenever a worker is lost."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import TypeVar

from hpcarrays.errors import WorkerLostError
from hpcarrays.runtime.teams.team import Team
from hpcarrays.runtime.teams.threads import ThreadTeam
from hpcarrays.workers import Workers

T = TypeVar("T")

_MOST_LOSSES = 5
"""Without a checkpoint between them. The run itself may be what kills its workers."""


def persevere(attempt: Callable[[Team], T], safe_step: Callable[[], int] = lambda: 0) -> T:
    """`safe_step` gives the step from which another attempt would go on."""
    workers = Workers.current()
    if workers.local:
        return attempt(ThreadTeam(workers))
    from hpcarrays.runtime.teams.cluster import ClusterTeam

    losses, reached = 0, -1
    while True:
        team = ClusterTeam(workers.cluster)
        try:
            return attempt(team)
        except WorkerLostError as error:
            step = safe_step()
            losses, reached = 1 if step > reached else losses + 1, step
            start = f"step {step:,}" if step else "its inputs"
            if team.transport in ("mpi", "nccl"):
                raise WorkerLostError(
                    f"{error} A run over {team.transport.upper()} cannot go on without it. Run "
                    f"it again, and it goes on from {start}."
                ) from None
            if losses == _MOST_LOSSES:
                raise WorkerLostError(
                    f"{error} The run has now failed {losses} times from {start}. Look at the "
                    "workers' logs: they may lack memory, or an input may be lost."
                ) from None
            logging.getLogger("hpcarrays").warning("%s The run goes on from %s.", error, start)
