"""Who has which rows, and what that says of each device's speed. It holds no clock of its own."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hpcarrays.grid.box import Span

_RECENT = 2  # packets, from which a device's pace is taken
_REMEMBERED = 16
_EARLY = 1.5  # times its lead, by which the next packet is asked for before it is needed
_DOUBT = 0.1  # of a packet's time, by which it may end sooner than was foretold
_TINY = 1e-9


class Timing(NamedTuple):
    """Seconds: sending what all packets read, sending this one's own inputs, and computing."""

    common: float
    sending: float
    computing: float


@dataclass(eq=False)
class Packet:
    """`given` and `done` are seconds since the start."""

    span: Span
    given: float
    done: float = 0.0
    timing: Timing = Timing(0, 0, 0)  # noqa: RUF009
    result: Any = None

    @property
    def rows(self) -> int:
        return self.span[1] - self.span[0]


@dataclass(eq=False)
class Lane:
    """One device's packets. Sending and computing overlap, so the slower of them sets its pace.

    Attributes
    ----------
    rate
        Rows a second, or 0 if that is not yet known.
    fixed
        The seconds of computing that a packet costs, however few its rows.
    latency
        The seconds that a packet costs besides, if the device was idle.
    """

    finished: list[Packet] = field(default_factory=list)
    under_way: list[Packet] = field(default_factory=list)
    alive: bool = True
    rate: float = 0.0
    fixed: float = 0.0
    latency: float = 0.0
    _paces: list[float] = field(default_factory=list)

    def lead(self, rows: float) -> float:
        """The seconds from giving an idle device a packet until it could start on it."""
        recent = self.finished[-_RECENT:]
        sending = sum(p.timing.sending for p in recent) / max(sum(p.rows for p in recent), 1)
        return self.latency + rows * sending

    def free_at(self, now: float) -> float:
        """When it should have done all that it has. One that is overdue will take some more."""
        recent, end = self.finished[-_RECENT:], self.finished[-1].done
        each = sum(self._own(p.timing.computing) for p in recent) / sum(p.rows for p in recent)
        for packet in self.under_way:
            start = max(end, packet.given + self.lead(packet.rows))
            end = max(start + self.fixed + packet.rows * each, now + (now - start) / 8)
        return max(end, now)

    def asks_at(self, now: float) -> float | None:
        """When to give it the next packet, so that this arrives as the last is done."""
        if not self.under_way:
            return now
        if len(self.under_way) > 1 or not self.finished:
            return None
        packet, free = self.under_way[0], self.free_at(now)
        return free - _EARLY * self.lead(packet.rows) - _DOUBT * (free - packet.given)

    def finish(self, packet: Packet) -> None:
        before, timing = self.finished[-1].done if self.finished else 0.0, packet.timing
        pace = max(timing.sending, timing.computing)
        if packet.given >= before:
            self.latency = max(packet.done - packet.given - sum(timing), 0)
        else:
            pace = max(pace, packet.done - before)
        self.under_way.remove(packet)
        self.finished.append(packet)
        self._paces.append(pace)
        self.fixed = _fixed_cost(self.finished[-_REMEMBERED:])
        rows = sum(packet.rows for packet in self.finished[-_RECENT:])
        self.rate = rows / max(sum(map(self._own, self._paces[-_RECENT:])), _TINY)

    def _own(self, seconds: float) -> float:
        return max(seconds - self.fixed, seconds / 4)


def _fixed_cost(packets: Sequence[Packet]) -> float:
    """Where the line through the quickest packet and the largest meets no rows.

    The first may have compiled something, and then another is quicker.
    """
    (least, few), (many, most) = (
        min((packet.timing.computing, packet.rows) for packet in packets),
        max((packet.rows, packet.timing.computing) for packet in packets),
    )
    return max(least - few * (most - least) / (many - few), 0) if many >= 2 * few else 0


class Board:
    """`dealt` counts the packets that were ever given out."""

    def __init__(self, rows: int, devices: int) -> None:
        self.rows, self.lanes, self.dealt = rows, [Lane() for _ in range(devices)], 0
        self._left = deque([(0, rows)])

    @property
    def remaining(self) -> int:
        """The rows that no device has."""
        return sum(stop - start for start, stop in self._left)

    def give(self, lane: Lane, rows: int, now: float) -> Packet:
        """It has fewer rows if they are what a lost device left."""
        start, stop = self._left.popleft()
        if start + rows < stop:
            self._left.appendleft((start + rows, stop))
        lane.under_way.append(packet := Packet((start, min(start + rows, stop)), now))
        self.dealt += 1
        return packet

    def lose(self, lane: Lane) -> None:
        """What it had finished has gone with it."""
        self._left.extend(sorted(packet.span for packet in (*lane.finished, *lane.under_way)))
        lane.finished, lane.under_way, lane.alive = [], [], False
