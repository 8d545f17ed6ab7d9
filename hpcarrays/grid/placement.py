"""Sharing a partition's blocks among workers, so that neighbours are together."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TypeVar

from hpcarrays.grid.box import Box
from hpcarrays.grid.partition import Index, Partition

T = TypeVar("T")


def place(partition: Partition, workers: Sequence[T], costs: Sequence[float]) -> dict[Index, T]:
    """Each block's worker, by halving the blocks and the workers again and again.

    As in `Partition.compact`, a cut across an axis costs its area times that axis's cost.
    """
    return _halve({index: partition.box(index) for index in partition}, workers, costs)


def _halve(boxes: dict[Index, Box], workers: Sequence[T], costs: Sequence[float]) -> dict[Index, T]:
    if len(workers) == 1 or len(boxes) == 1:
        return dict.fromkeys(boxes, workers[0])
    workers = workers[: len(boxes)]
    lengths = [
        max(box.stop[axis] for box in boxes.values()) - min(b.start[axis] for b in boxes.values())
        for axis in range(len(costs))
    ]
    cut = [axis for axis in range(len(costs)) if len({index[axis] for index in boxes}) > 1]
    axis = min(cut, key=lambda axis: costs[axis] / max(lengths[axis], 1))
    order = sorted(boxes, key=lambda index: (index[axis], index))
    cells = [0, *itertools.accumulate(boxes[index].size for index in order)]
    half = len(workers) // 2
    at = min(
        range(half, len(order) - (len(workers) - half) + 1),
        key=lambda count: abs(cells[count] * len(workers) - cells[-1] * half),
    )
    return {
        **_halve({index: boxes[index] for index in order[:at]}, workers[:half], costs),
        **_halve({index: boxes[index] for index in order[at:]}, workers[half:], costs),
    }
