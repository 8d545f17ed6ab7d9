"""The scheduler plugin that keeps each block on its worker.

Dask drops `workers=` annotations when it optimises an array graph, and left alone it moves whole
chunks to their halos. So each task names its worker in a `PinnedCall`, and is restricted here.
The restrictions are strict, because loose ones are stolen, and are made anew when a worker goes.

This is the one file that reads the scheduler's state.
"""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Iterable

from dask.typing import Key
from distributed import Client, Scheduler, SchedulerPlugin, Status
from distributed.scheduler import TaskState

from hpcarrays.lazy.tasks import call_in

_installed: weakref.WeakSet[Client] = weakref.WeakSet()


class Pinning(SchedulerPlugin):
    """Restricts each task to the worker that its call names, or to another if that has gone."""

    name = "hpcarrays-pinning"
    idempotent = True

    def __init__(self) -> None:
        self._homes: dict[Key, str] = {}
        self._replacements: dict[str, str] = {}

    def update_graph(self, scheduler: Scheduler, *, tasks: list[Key], **_: object) -> None:
        states = [scheduler.tasks[key] for key in tasks if key in scheduler.tasks]
        calls = [(state, call) for state in states if (call := call_in(state.run_spec))]
        for state, call in calls:
            if self._pin(scheduler, state, call.worker) and call.urgent and state.priority:
                # Ahead of the rest of its graph, but of nothing that the user or age puts first.
                state.priority = (*state.priority[:-1], state.priority[-1] - 2**40)
        for _state, call in calls:
            # An input is made where it is used, with all that is made for it alone.
            pending = [scheduler.tasks[key] for key in call.homed if key in scheduler.tasks]
            while pending:
                if self._pin(scheduler, state := pending.pop(), call.worker):
                    pending += [s for s in state.dependencies if len(s.dependents) == 1]

    def transition(self, key: Key, start: str, finish: str, *args: object, **_: object) -> None:
        if finish == "forgotten":
            self._homes.pop(key, None)

    def remove_worker(
        self, scheduler: Scheduler, worker: str, *, stimulus_id: str, **_: object
    ) -> None:
        moved = [key for key, home in self._homes.items() if self._where(home) == worker]
        self._replacements = {
            home: other for home, other in self._replacements.items() if other != worker
        }
        self._restrict(scheduler, moved)
        stuck = {key: "processing" for key in moved if scheduler.tasks[key].state == "no-worker"}
        if scheduler.running:
            scheduler.transitions(stuck, stimulus_id)  # type: ignore[arg-type]

    def _pin(self, scheduler: Scheduler, state: TaskState, home: str | None) -> bool:
        """Restrict a task to `home`, and say whether it did. The user's own restrictions stand."""
        chosen = state.worker_restrictions or state.host_restrictions or state.resource_restrictions
        if (
            home is None
            or chosen
            or not state.run_spec
            or state.state not in ("released", "waiting")
        ):
            return False
        self._homes[state.key] = home
        self._restrict(scheduler, [state.key])
        return True

    def _where(self, home: str) -> str:
        return self._replacements.get(home, home)

    def _restrict(self, scheduler: Scheduler, keys: Iterable[Key]) -> None:
        """Restrict tasks to their homes, or to the workers that have replaced those.

        With no worker left, the tasks are free to run on whichever comes.
        """
        for key in keys:
            home = self._homes[key]
            if self._where(home) not in scheduler.workers and scheduler.workers:
                load = Counter(self._replacements.values())
                self._replacements[home] = min(scheduler.workers, key=load.__getitem__)
            address = self._where(home)
            scheduler.set_restrictions({key: address if address in scheduler.workers else None})


def install(cluster: Client | Scheduler) -> None:
    if isinstance(cluster, Scheduler):
        cluster.add_plugin(Pinning(), name=Pinning.name, idempotent=True)
    elif cluster not in _installed:
        cluster.register_plugin(Pinning())
        _installed.add(cluster)


def worker_limits(scheduler: Scheduler) -> dict[str, tuple[int, int]]:
    """Each worker's memory and threads."""
    return {w.address: (w.memory_limit, w.nthreads) for w in list(scheduler.workers.values())}


def running_scheduler() -> Scheduler | None:
    """The scheduler of this process, if it has just one."""
    running = [s for s in list(Scheduler._instances) if s.status == Status.running]
    return running[0] if len(running) == 1 else None
