"""Cutting a lazy run's steps into rounds, each of which is a task for every block."""

from __future__ import annotations

import math

from hpcarrays.frontend.arrays import check_task_count
from hpcarrays.grid.partition import Partition
from hpcarrays.plan.cost import MOST_STEPS, Costs, best_depth, depth_setting, round_seconds
from hpcarrays.plan.domain import Domain

_LONGEST_TASK = 10.0  # seconds on one core; progress and Ctrl-C wait for a task to end


def choose_rounds(
    domain: Domain, partition: Partition, steps: int, step: float, new_cell: float, local: bool
) -> tuple[int, ...]:
    """The steps of each round. They differ by one at most.

    `step` and `new_cell` are the seconds for a step of one cell, and for its share of a new chunk.
    """
    chosen = depth_setting()
    if not (most := 1 if domain.single_step or steps == 1 else chosen):
        task = round_seconds("task on threads" if local else "task on a cluster")
        cells = math.prod(max(*sizes, 1) for sizes in partition.chunks)
        longest = min(int(_LONGEST_TASK / (cells * step)), MOST_STEPS)
        most = best_depth(partition, domain.reach, Costs(step, task, new_cell), longest, steps)
    count = -(-steps // most)
    check_task_count(len(partition), count)
    return tuple(steps // count + (i < steps % count) for i in range(count))
