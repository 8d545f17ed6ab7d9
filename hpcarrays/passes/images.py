"""Repeating operations in a periodic grid's images.

Along a periodic axis, the halos past the grid's ends are computed like any others. An operation on
the whole period just goes on there. One on a part of it is done again, a period before and a period
after. That is enough as long as a round reaches no further than a period.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace

from hpcarrays.grid.box import Box
from hpcarrays.ir.operations import Copy, Map, Operation, Put
from hpcarrays.ir.scheme import ENDLESS, Scheme


def with_images(scheme: Scheme, operations: Iterable[Operation]) -> Iterator[Operation]:
    for operation in operations:
        if scheme.periodic and isinstance(operation, Map | Copy | Put):
            yield from _images(scheme, operation)
        else:
            yield operation


def _images(scheme: Scheme, operation: Map | Copy | Put) -> Iterator[Operation]:
    boxes = [operation.region, *(operation.written if isinstance(operation, Map) else ())]
    shifts = [[0] for _ in scheme.shape]
    for axis in scheme.periodic:
        period = scheme.shape[axis]
        is_whole = all(box.start[axis] <= 0 and period <= box.stop[axis] for box in boxes)
        if is_whole and _is_alike_along(operation, axis):
            boxes = [box.with_span(axis, (-ENDLESS, period + ENDLESS)) for box in boxes]
        else:
            boxes = [box & box.with_span(axis, (0, period)) for box in boxes]
            shifts[axis] += [-period, period]
    for shift in itertools.product(*shifts):
        yield _moved(operation, [box.shift(shift) for box in boxes], shift)


def _is_alike_along(operation: Map | Copy | Put, axis: int) -> bool:
    if isinstance(operation, Copy):
        return isinstance(operation.distances[axis], int)
    return isinstance(operation, Map)


def _moved(operation: Map | Copy | Put, boxes: list[Box], shift: tuple[int, ...]) -> Operation:
    if isinstance(operation, Put):
        return replace(operation, cells=operation.cells + shift)
    if isinstance(operation, Copy):
        return replace(operation, region=boxes[0])
    return replace(operation, region=boxes[0], written=tuple(boxes[1:]))
