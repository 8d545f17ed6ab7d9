"""Choosing how many steps to take between exchanges.

A deeper halo means fewer tasks and fewer passes over memory, but its cells are computed twice.
The times below are rough. The best depth goes with their square root, and the optimum is flat.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import dask

from hpcarrays.errors import BadValueError
from hpcarrays.grid.axes import whole_number
from hpcarrays.grid.partition import Partition
from hpcarrays.plan.domain import Domain

MAX_TASKS = 1_000_000

_MOST_STEPS = 2**16
_LONGEST_TASK = 10.0  # seconds on one core; progress and Ctrl-C wait for a task to end
_TASK_ON_THREADS = 0.5e-3
_TASK_ON_CLUSTER = 4e-3


@dataclass(frozen=True)
class Costs:
    """Seconds for one step of one cell, and for its share of a new chunk."""

    seconds: float
    new_cell: float


def choose_rounds(
    domain: Domain, partition: Partition, steps: int, costs: Costs, on_cluster: bool
) -> tuple[int, ...]:
    """The steps of each round. They differ by one at most."""
    if not (most := set_steps(domain)):
        task = _TASK_ON_CLUSTER if on_cluster else _TASK_ON_THREADS
        most = best_steps(domain, partition, steps, costs, task)
    count = -(-steps // most)
    check_task_count(len(partition), count)
    return tuple(steps // count + (i < steps % count) for i in range(count))


def set_steps(domain: Domain) -> int | None:
    """The steps per exchange, where the boundaries or the user's setting leave no choice."""
    chosen = steps_setting()
    return 1 if domain.single_step else chosen


def steps_setting() -> int | None:
    if (chosen := dask.config.get("hpcarrays.steps-per-exchange", None)) is None:
        return None
    return min(whole_number(chosen, "hpcarrays.steps-per-exchange", 1), _MOST_STEPS)


def check_task_count(blocks: int, rounds: int = 1) -> None:
    if blocks * rounds > MAX_TASKS:
        raise BadValueError(
            f"{blocks:,} chunks over {rounds:,} exchanges are past the limit of {MAX_TASKS:,} "
            "tasks in one graph. Use larger chunks, or compute fewer steps at a time."
        )


def best_steps(
    domain: Domain, partition: Partition, steps: int, costs: Costs, per_round: float
) -> int:
    """The steps per exchange, where each costs a block `per_round` seconds."""
    sizes = [max(*sizes, 1) for sizes in partition.chunks]
    cells = math.prod(sizes)
    cut = [
        (size, count, reach)
        for size, count, reach in zip(sizes, partition.counts, domain.reach, strict=True)
        if count > 1 and any(reach)
    ]
    per_round += cells * costs.new_cell

    def seconds(depth: int) -> float:
        """For one block, whose halo is half its full depth at the average step."""
        rounds = -(-steps // depth)
        mean = (steps / rounds - 1) / 2
        grown = math.prod(1 + mean * sum(reach) / size for size, _, reach in cut)
        return rounds * per_round + steps * cells * costs.seconds * grown

    # A halo that is deeper than a chunk would multiply the chunks that a task reads.
    limits = [size // max(reach) for size, count, reach in cut if count > 3]
    most = max(1, min(steps, _MOST_STEPS, int(_LONGEST_TASK / (cells * costs.seconds)), *limits))
    return min({most, *(int(1.1**i) for i in range(int(math.log(most, 1.1))))}, key=seconds)
