"""A trace's side on Dask's workers: their tasks and transfers, and handing in their buffers.

This is the one file that relies on a worker's `get_data` handler and its tasks' transitions.
"""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Collection, Hashable

from dask.typing import Key
from dask.utils import key_split
from distributed import Worker, WorkerPlugin
from distributed.comm import Comm

from hpcarrays.cluster.trace_buffers import collect_buffer, this_process
from hpcarrays.tracing import recording
from hpcarrays.tracing.process_buffer import ProcessBuffer
from hpcarrays.tracing.recording import Event, Place, Recorder

_owners = itertools.count()


class Tracing(WorkerPlugin):
    """Records a worker's tasks and transfers. One in the script's process shares its recorder."""

    name = "hpcarrays-tracing"

    def __init__(self, trace: str, limit: int) -> None:
        self._trace, self._limit = trace, limit

    def setup(self, worker: Worker) -> None:
        self._owns = not (recording.active and recording.active.name == self._trace)
        if self._owns:
            recording.active = Recorder(self._trace, self._limit)
        assert recording.active
        self._worker, self._recorder = worker, recording.active
        self._began: dict[Key, tuple[int, str | None]] = {}
        self._get_data = worker.handlers["get_data"]
        worker.handlers["get_data"] = self._traced_get_data

    def teardown(self, worker: Worker) -> None:
        worker.handlers["get_data"] = self._get_data
        if self._owns and recording.active is self._recorder:
            recording.active = None

    def transition(self, key: Key, start: str, finish: str, **_: object) -> None:
        task, recorder = self._worker.state.tasks.get(key), self._recorder
        if began := self._began.pop(key, None):
            name, peer = key_split(key), began[1]
            place = Place(None, "transfers" if peer else "tasks", next(_owners))
            if peer and task and finish == "memory":
                message = str(key), peer, self._worker.address
                recorder.message("receive", name, peer, message, task.get_nbytes(), place)
            event = Event("wait" if peer else "task", name, 0, 0, "")
            recorder.add(event, place, began[0], recording.clock())
        if task and finish in ("executing", "flight"):
            self._began[key] = recording.clock(), task.coming_from if finish == "flight" else None

    async def _traced_get_data(
        self, comm: Comm, keys: Collection[Key], who: str | None = None, **options: object
    ) -> object:
        worker, began = self._worker, recording.clock()
        tasks = [task for key in keys if (task := worker.state.tasks.get(key))]
        sizes, sent = {task.key: task.get_nbytes() for task in tasks}, recording.clock()
        answer = await self._get_data(comm, keys, who, **options)
        if not isinstance(answer, dict):  # That would say that the worker is too busy.
            place = Place(None, "transfers", next(_owners))
            for key, size in sizes.items():
                ends = who or "client", (str(key), worker.address, who)
                self._recorder.add(Event("send", key_split(key), 0, size, ends), place, sent, sent)
            # The event loop mostly waits meanwhile, for the bytes to leave.
            self._recorder.add(Event("wait", "sending", 0, 0, ""), place, began, recording.clock())
        return answer


def read_clock() -> int:
    return recording.clock()


async def give_buffer(
    trace: str, script: str, measure: bool, dask_worker: Worker
) -> tuple[str, Hashable, ProcessBuffer | None]:
    """A worker's process, its name, and its buffer.

    It gives no buffer if that is the script's own, or another trace's.
    """
    recorder, name = recording.active, dask_worker.name
    if script == this_process() or not recorder or recorder.name != trace:
        return this_process(), name, None
    cores, memory = dask_worker.state.nthreads, dask_worker.memory_manager.memory_limit
    return (
        this_process(),
        name,
        await asyncio.to_thread(collect_buffer, recorder, measure, cores, memory),
    )
