"""The staged strategy: it runs any scheme, and leaves each round's operations to an executor."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence

from hpcarrays.arrays import Array
from hpcarrays.backends.cores import CORES
from hpcarrays.backends.pieces import Copies, Piece, check_chunk, paste
from hpcarrays.backends.space import Space
from hpcarrays.backends.staged.fields import StagedFields
from hpcarrays.backends.staged.work import Executor
from hpcarrays.backends.strategy import Action, Pieces
from hpcarrays.grid.box import Box, hull, widest
from hpcarrays.grid.partition import Partition
from hpcarrays.ir.operations import Map
from hpcarrays.ir.scheme import Scheme
from hpcarrays.plan.cost import (
    Costs,
    best_depth,
    depth_setting,
    is_on_device,
    program_depth,
    round_seconds,
    skewed_depth,
    step_seconds,
)
from hpcarrays.plan.domain import Domain
from hpcarrays.plan.rounds import RoundReads, Rounds
from hpcarrays.plan.run_plan import RunPlan
from hpcarrays.progress import working

_PASS = 1.5  # the steps' worth of a pass over memory, on a processor
_DEEPEST = 256


class StagedStrategy:
    """Runs a scheme with a back end's `Executor`. See `Strategy`."""

    def __init__(
        self,
        scheme: Scheme,
        backend: str,
        space: Space,
        make_executor: Callable[[Rounds], Executor],
    ) -> None:
        self.backend, self.space, self.rounds = backend, space, Rounds(scheme)
        self._scheme, self._executor = scheme, make_executor(self.rounds)

    def reads(self, counts: Mapping[str, int]) -> RoundReads:
        return RoundReads(self.rounds, counts)

    def depth(self, partition: Partition, round_seconds: float, chosen: int | None) -> int:
        deepest = self._executor.deepest
        return staged_depth(self.rounds, self.backend, partition, round_seconds, chosen, deepest)

    def hold(
        self, plan: RunPlan, box: Box, start: Mapping[str, Sequence[Piece]], threads: int
    ) -> StagedFields:
        known = plan.known(box) if plan.has_halos else None
        held = self._fields(box, plan.rooms(box), plan.depth, known)
        given = ((name, piece) for name, pieces in start.items() for piece in pieces)
        self._copy(held.pasting(given), threads)
        return held

    def advance(self, fields: Pieces, box: Box, steps: int, room: Box, threads: int) -> list[Array]:
        scheme, space = self._scheme, self.space
        given = [
            (name, Piece(piece.box, space.from_chunk(check_chunk(piece, field.dtype, space).data)))
            for (name, field), pieces in zip(scheme.fields.items(), fields, strict=True)
            for piece in pieces
        ]
        with CORES.claim():
            results = self._advanced(given, box, steps, threads)
            arrays = [Piece(room, space.empty(room.shape, each.data.dtype)) for each in results]
            self._copy(Copies(zip(results, arrays, strict=True)), threads)
        return [space.to_chunk(array.data) for array in arrays]

    def foresight(
        self, fields: Pieces, box: Box, steps: int, results: Sequence[Piece], threads: int
    ) -> Action:
        given = [
            (name, p) for name, ps in zip(self._scheme.fields, fields, strict=True) for p in ps
        ]

        def run() -> None:
            for new, result in zip(
                self._advanced(given, box, steps, threads), results, strict=True
            ):
                paste([new], result)

        return run

    @functools.cached_property
    def _domain(self) -> Domain:
        return Domain.of(self._scheme)

    def _advanced(
        self, given: Sequence[tuple[str, Piece]], box: Box, steps: int, threads: int
    ) -> list[Piece]:
        """A stencil's updated fields on `box`. Each round computes less of what lies around it."""
        scheme, (step,) = self._scheme, self._scheme.steps
        updated = [name for name, field in scheme.fields.items() if not field.constant]
        count = -(-steps // self.depth(Partition.whole(box.shape), 0, None))
        left = [steps * i // count for i in range(count, -1, -1)]
        targets, depth = list(self._domain.targets(box, left[1:])), -(-steps // count)
        held = self._fields(box, self.rounds.rooms({step: depth}, hull(targets)), depth)
        self._copy(held.pasting(given), threads)

        @functools.lru_cache(8)
        def prepared(
            target: Box, taken: int, cores: int, arrangement: object
        ) -> Callable[[], object]:
            return held.job(held.works(step, taken, target), cores)

        for i, target in enumerate(targets):
            taken = left[i] - left[i + 1]
            with working(self.backend, box.size * taken):
                prepared(target, taken, CORES.share(threads), held.arrangement)()
            held.hand_on(step, taken)
            if scheme.wrapping and left[i + 1]:
                # Where a round has computed a whole period, the images are copies of that.
                new = [(name, Piece(target, held.buffers[name].view(target))) for name in updated]
                held.pasting(new, only_images=True)()
        return [held.own(name) for name in updated]

    def _fields(
        self, box: Box, rooms: Mapping[str, Box], depth: int, known: Box | None = None
    ) -> StagedFields:
        shared = self.rounds, self._executor, self.backend, self.space
        return StagedFields(*shared, box, rooms, depth, known)

    def _copy(self, copies: Copies, threads: int) -> None:
        if is_on_device(self.backend):
            copies()
        else:
            copies.on_threads(CORES.share(threads))


def planned_depth(rounds: Rounds, backend: str, partition: Partition, way: str) -> int:
    """`staged_depth`, with nothing built. `way` is as in `round_seconds`."""
    on_device = is_on_device(backend)
    deepest = 32 if on_device else 2 if backend == "numpy" else skewed_depth(len(partition.shape))
    return staged_depth(
        rounds, backend, partition, round_seconds(way, on_device), depth_setting(), deepest
    )


def staged_depth(
    rounds: Rounds,
    backend: str,
    partition: Partition,
    round_seconds: float,
    chosen: int | None,
    deepest: int,
) -> int:
    """The steps in a round, for an executor to which up to `deepest` are worth it."""
    scheme = rounds.scheme
    # An image is computed only along an axis that is periodic for all.
    most = min(scheme.deepest, _DEEPEST if scheme.wrapping <= scheme.periodic else 1)
    if chosen or most == 1:
        return min(chosen or 1, most)
    operations = (each for step in rounds.steps.values() for each in step.operations)
    formulas = [each.update.formula for each in operations if isinstance(each, Map)]
    # Its operands come from the second or third cache.
    step = 4 * max((step_seconds(formula, backend) for formula in formulas), default=1e-10)
    costs = Costs(step, round_seconds, _PASS * step * (backend in ("cpu", "auto")))
    reach = widest(list(map(rounds.reach, rounds.steps)), len(scheme.shape))
    most = min(most, deepest)
    if scheme.stepwise:
        most = min(most, program_depth(reach, len(rounds.calls(next(iter(rounds.steps)), 1))))
    return best_depth(partition, reach, costs, most, imaged=scheme.periodic)
