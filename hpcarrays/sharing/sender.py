"""Sending the inputs of packets to a device."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, TypeVar

from hpcarrays.grid.box import Box
from hpcarrays.sharing.inputs import InputPart, KernelInput

_Sent = TypeVar("_Sent")
"""What stands for a part once it is on the device: an array, or a future."""


class Sender(Generic[_Sent]):
    """Sends inputs to one device, a packet at a time. What all packets read is sent only once."""

    def __init__(self, inputs: Sequence[KernelInput], whole: Box) -> None:
        self._inputs, self._lock, rows = inputs, threading.Lock(), whole.stop[0]
        ends = [whole.with_span(0, span) for span in ((0, 1), (rows - 1, rows), (0, rows))]
        found = [{each.part(box) for box in ends} for each in inputs]
        self._common = [(n, parts.pop()) for n, parts in enumerate(found) if len(parts) == 1]
        self._there: dict[tuple[int, InputPart], _Sent] = {}

    @contextlib.contextmanager
    def sending(
        self, boxes: Sequence[Box], send: Callable[[Sequence[tuple[int, InputPart]]], list[_Sent]]
    ) -> Iterator[tuple[list[list[_Sent]], tuple[float, float]]]:
        """Send the parts that `boxes` read, and hold back the next packet until the block ends.

        `send` takes parts, each with its input's number. Yields each box's parts on the device, and
        the seconds for sending the common ones and the rest.
        """
        wanted = [[(n, each.part(box)) for n, each in enumerate(self._inputs)] for box in boxes]
        with self._lock:
            began = time.perf_counter()
            if self._common and not self._there:
                self._there = dict(zip(self._common, send(self._common), strict=True))
            middle = time.perf_counter()
            own = list({each: 0 for parts in wanted for each in parts if each not in self._there})
            there = self._there | dict(zip(own, send(own), strict=True))
            seconds = middle - began, time.perf_counter() - middle
            yield [[there[each] for each in parts] for parts in wanted], seconds
