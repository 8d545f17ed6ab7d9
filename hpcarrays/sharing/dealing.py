"""A scheduled run: giving out packets as devices ask for them, until every row is done once."""

from __future__ import annotations

import time
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any, Protocol

from hpcarrays.errors import WorkerLostError
from hpcarrays.grid.box import Span
from hpcarrays.sharing.board import Board, Lane, Packet, Timing
from hpcarrays.sharing.schedule import Schedule

_LONGEST_WAIT = 0.1  # seconds between two looks at the devices


class Devices(Protocol):
    names: Sequence[str]

    def run(self, device: int, span: Span) -> tuple[dict[Span, Any], Timing]:
        """Send and compute a packet, and give its results by their rows.

        It blocks, and a second call may overlap it. It raises `WorkerLostError` if it has gone.
        """
        ...

    def lost(self, now: bool) -> set[int]:
        """Those that have gone, as last seen or as of `now`."""
        ...

    def stop(self) -> None:
        """Make `run` give up soon."""
        ...


def deal(schedule: Schedule, devices: Devices, rows: int) -> tuple[Board, float]:
    """The board, on which every row is in one finished packet, and the seconds that it took."""
    dealer = _Dealer(schedule, devices, Board(rows, len(devices.names)))
    try:
        return dealer.board, dealer.run()
    except BaseException:
        devices.stop()
        raise
    finally:
        dealer.pool.shutdown(wait=False)


class _Dealer:
    def __init__(self, schedule: Schedule, devices: Devices, board: Board) -> None:
        self._schedule, self._devices, self.board = schedule, devices, board
        self.pool = ThreadPoolExecutor(2 * len(board.lanes), "hpcarrays-packet")
        self._running: dict[Future[None], tuple[Lane, Packet]] = {}
        self._began = time.perf_counter()

    def run(self) -> float:
        while True:
            over = not (self.board.remaining or self._running)
            seconds = self._now()
            self._drop(self._devices.lost(over))
            if over and not self.board.remaining:
                return seconds
            patience = self._give()
            done, _ = wait(self._running, patience, FIRST_COMPLETED)
            for future in sorted(done, key=lambda future: self._running[future][1].done):
                self._take(future)

    def _now(self) -> float:
        return time.perf_counter() - self._began

    def _give(self) -> float:
        """Returns the seconds until a device will ask next."""
        board, patience, now = self.board, _LONGEST_WAIT, self._now()
        for number, lane in enumerate(board.lanes):
            if not (lane.alive and board.remaining) or (at := lane.asks_at(now)) is None:
                continue
            if at > now:
                patience = min(patience, max(at - now, 1e-3))
            elif rows := self._schedule._rows(board, lane, now):
                packet = board.give(lane, rows, now)
                self._running[self.pool.submit(self._do, number, packet)] = lane, packet
                patience = 0
        return patience

    def _do(self, number: int, packet: Packet) -> None:
        packet.result, packet.timing = self._devices.run(number, packet.span)
        packet.done = self._now()

    def _take(self, future: Future[None]) -> None:
        lane, packet = self._running.pop(future)
        try:
            future.result()
        except WorkerLostError:
            if (number := self.board.lanes.index(lane)) not in self._devices.lost(True):
                raise
            self._drop({number})
        if lane.alive:
            lane.finish(packet)

    def _drop(self, numbers: set[int]) -> None:
        for lane in (self.board.lanes[number] for number in numbers):
            self.board.lose(lane)
        if not any(lane.alive for lane in self.board.lanes):
            raise WorkerLostError(
                "Every worker has gone. Look at their logs: the kernel may crash, or lack memory."
            )
