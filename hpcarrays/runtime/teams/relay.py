"""A short run as one call, which the scheduler relays to the workers.

    client --> scheduler --> each worker: run the block on data that is there, and keep its results

Tasks would take several times as long as such a run does, since Dask sends their messages in
batches. The results are plain data to Dask, as if they had been scattered. A long run must be
tasks, or its workers would look idle, and a cluster that adapts would retire them.
"""

from __future__ import annotations

import asyncio
import pickle
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

from dask.typing import Key
from distributed import Client, Future, Scheduler, SchedulerPlugin, Worker, WorkerPlugin
from distributed.comm import Comm
from distributed.protocol.pickle import dumps

from hpcarrays.errors import WorkerLostError
from hpcarrays.runtime.teams.team import Result, Summary
from hpcarrays.runtime.teams.worker import Failure, Halted, Run, host_block

T = TypeVar("T")

MOST_BLOCKS = 64
"""Each takes one of the scheduler's connections while it runs."""

_OPERATION = "hpcarrays_run"
_ROLL_CALL = 0.5  # seconds between two looks at the list of workers
_THREADS = ThreadPoolExecutor(4096, "hpcarrays-block")  # They start on demand, and are reused.


class _Request(NamedTuple):
    """What the client asks for. `order` is the pickled `Run`, which only the workers open."""

    name: str
    order: bytes
    homes: Sequence[str]
    inputs: Sequence[Sequence[Key]]


class _Reply(NamedTuple):
    """What a block says as it ends: its results' sizes in bytes, or None if it has failed.

    `report` is a pickled `Summary`, `Failure` or `Halted`, which only the client opens.
    """

    sizes: Sequence[int] | None
    report: bytes
    is_cause: bool = False


class Relay(SchedulerPlugin):
    """Lets the scheduler pass short runs on."""

    name = "hpcarrays-relay"
    idempotent = True

    async def start(self, scheduler: Scheduler) -> None:
        async def relay(client: str, request: Sequence[object]) -> bytes | None:
            return await _relay(scheduler, client, _Request._make(request))

        scheduler.handlers[_OPERATION] = relay


class Receiver(WorkerPlugin):
    """Lets a worker take short runs."""

    name = "hpcarrays-receiver"
    idempotent = True

    def setup(self, worker: Worker) -> None:
        async def receive(comm: Comm, order: bytes, rank: int, keys: Sequence[Key]) -> object:
            return list(await _receive(worker, comm, pickle.loads(order), rank, keys))

        worker.handlers[_OPERATION] = receive


async def call(
    client: Client, run: Run[T], inputs: Sequence[Sequence[Key]]
) -> tuple[Summary[T], list[list[Future[object]]]] | None:
    """Block 0's summary, and each result's blocks. `inputs` has the keys of each block's.

    It gives None, and runs nothing, unless each worker has its block's inputs already.
    """
    request = list(_Request(run.name, dumps(run), run.homes, inputs))
    answer = await getattr(client.scheduler, _OPERATION)(client=client.id, request=request)
    if answer is None:
        return None
    if isinstance(report := pickle.loads(answer), Failure):
        raise report.error()
    if isinstance(report, Halted):
        raise WorkerLostError("A worker has gone, or has lost its connection to the others.")
    results = [
        [Future[object](_key(run.name, position, rank), client) for rank in range(len(run.homes))]
        for position in range(len(report.metas))
    ]
    # The scheduler says so too, but only with its next batch.
    for future in (future for blocks in results for future in blocks):
        client.futures[future.key].finish()
    return report, results


async def _relay(scheduler: Scheduler, client: str, request: _Request) -> bytes | None:
    """The report of block 0, or of the block whose failure stopped the others."""
    name, order, homes, inputs = request
    for home, keys in zip(homes, inputs, strict=True):
        worker = scheduler.workers.get(home)
        if not (worker and all(scheduler.tasks.get(key) in worker.has_what for key in keys)):
            return None

    async def ask(rank: int) -> _Reply:
        operation = getattr(scheduler.rpc(homes[rank]), _OPERATION)
        try:
            reply = _Reply(*await operation(order=order, rank=rank, keys=inputs[rank]))
        except OSError:
            return _Reply(None, dumps(Halted()), True)
        if homes[rank] not in scheduler.workers:
            return _Reply(None, dumps(Halted()), True)
        sizes = {_key(name, position, rank): n for position, n in enumerate(reply.sizes or ())}
        made.extend(sizes)
        scheduler.update_data(
            who_has={key: [homes[rank]] for key in sizes}, nbytes=sizes, client=client
        )
        return reply

    made: list[Key] = []
    asked = [asyncio.create_task(ask(rank)) for rank in range(len(homes))]
    pending, causes = set(asked), list[_Reply]()
    while pending and not causes and scheduler.workers.keys() >= set(homes):
        done, pending = await asyncio.wait(
            pending, timeout=_ROLL_CALL, return_when=asyncio.FIRST_COMPLETED
        )
        causes += (task.result() for task in done if task.result().is_cause)
    for task in pending:
        task.cancel()  # That closes its connection, which stops the block.
    failed = bool(pending) or any(task.result().sizes is None for task in asked)
    if made and (failed or client not in scheduler.client_comms):
        scheduler.client_releases_keys(keys=made, client=client)
    if not failed:
        return asked[0].result().report
    return causes[0].report if causes else dumps(Halted())


async def _receive(
    worker: Worker, comm: Comm, run: Run[T], rank: int, keys: Sequence[Key]
) -> _Reply:
    if not all(key in worker.data for key in keys):
        return _Reply(None, dumps(Halted()), True)
    chunks = [worker.data[key] for key in keys]
    ending = await asyncio.get_running_loop().run_in_executor(
        _THREADS, host_block, worker, run, rank, chunks, lambda: not comm.closed()
    )
    if not isinstance(ending, Result):
        return _Reply(None, dumps(ending), isinstance(ending, Failure))
    if comm.closed():  # The scheduler would never learn of the results, nor free them.
        return _Reply(None, dumps(Halted()))
    arrays = {_key(run.name, position, rank): each for position, each in enumerate(ending.arrays)}
    sizes = worker.update_data(arrays)["nbytes"]
    return _Reply(list(sizes.values()), b"" if rank else dumps(ending.summary()))


def _key(run: str, position: int, rank: int) -> Key:
    return run.replace("block", "result"), position, rank
