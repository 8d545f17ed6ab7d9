"""Giving each version of a field a buffer: what is updated in place, and what takes turns.

Buffers are named for the role that they have when a step starts: that of a field, or of a spare.
A version goes in place if nothing reads its base later, or around a cell. Otherwise it takes any
buffer that is done with, as a wave's next level takes that of the one before, or else a spare.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from hpcarrays.ir.operations import Map, Operation, Version
from hpcarrays.ir.scheme import Scheme, Step

SPARE = "'"
"""After a field's name, a spare buffer of its form."""


@dataclass(frozen=True, eq=False)
class BufferedStep:
    """A step whose versions have their buffers.

    Attributes
    ----------
    turn
        For each role that changes hands when the step ends, the role that its buffer had before.
    """

    operations: tuple[Operation, ...]
    assigned: Mapping[Version, str]
    turn: Mapping[str, str]
    follows: str | None

    def buffer(self, version: Version) -> str:
        return self.assigned.get(version, version.field)

    @functools.cached_property
    def roles(self) -> tuple[str, ...]:
        """Those that the step touches."""
        versions = (v for each in self.operations for v in (*each.reads, *each.writes))
        return tuple(dict.fromkeys([*map(self.buffer, versions), *self.turn]))


def field_of(role: str) -> str:
    """The field whose box and type a buffer has."""
    return role.rstrip(SPARE)


def assign_buffers(scheme: Scheme, step: Step) -> BufferedStep:
    assignment = _Assignment(scheme, step)
    operations = tuple(map(assignment.place, range(len(step.operations)), step.operations))
    return BufferedStep(operations, assignment.buffers, assignment.turn(), step.follows)


class _Assignment:
    """Which version each buffer holds, as the operations are gone through."""

    def __init__(self, scheme: Scheme, step: Step) -> None:
        self._scheme, self._results = scheme, step.results
        self.buffers: dict[Version, str] = {}
        self._held = {name: Version(name) for name in step.results}
        self._last_use: dict[Version, float] = {}
        for number, operation in enumerate(step.operations):
            for flow in operation.flows:
                self._last_use.update(dict.fromkeys(flow.reaches, number))
            for new in self._partly_written(operation):
                self._last_use[new.base] = number
        self._last_use.update(dict.fromkeys(step.results.values(), math.inf))

    def place(self, number: int, operation: Operation) -> Operation:
        """Give the operation's results their buffers. A map that isn't in place gets wider."""
        if not isinstance(operation, Map):
            for new in (new for new in operation.writes if new not in operation.reads):
                assert self._last_use[new.base] == number, "it can only work in place"
                self._put(new, self._buffer(new.base))
            return operation
        flows = operation.flows
        around = {v for flow in flows for v, reach in flow.reaches.items() if any(map(any, reach))}

        def is_done(version: Version) -> bool:
            return self._last_use.get(version, -1) <= number and version not in around

        # A base that is done with may have lost its buffer to another version already.
        moved = [
            new
            for new in operation.writes
            if not (is_done(new.base) and self._held[self._buffer(new.base)] == new.base)
        ]
        for new in (new for new in operation.writes if new not in moved):
            self._put(new, self._buffer(new.base))
        for new in moved:
            form = self._form(new.field)
            free = [
                role
                for role, held in self._held.items()
                if is_done(held) and held not in operation.writes and self._form(role) == form
            ]
            self._put(new, free[0] if free else self._spare(new.field))
        if not moved:
            return operation
        # Another buffer has none of the base's cells, so those outside the region are a frame.
        (cells,) = {self._scheme.cells(new.field) for new in operation.writes}
        return replace(operation, region=cells)

    def turn(self) -> dict[str, str]:
        turn = {name: self._buffer(version) for name, version in self._results.items()}
        left = [role for role in self._held if role not in turn.values()]
        for spare in (role for role in self._held if role not in self._results):
            turn[spare] = next(role for role in left if self._form(role) == self._form(spare))
            left.remove(turn[spare])
        return {role: earlier for role, earlier in turn.items() if role != earlier}

    def _partly_written(self, operation: Operation) -> list[Version]:
        """The map's results that keep some cells of their bases."""
        if not isinstance(operation, Map):
            return []
        pairs = zip(operation.writes, operation.written, strict=True)
        return [new for new, written in pairs if not written.holds(self._scheme.cells(new.field))]

    def _buffer(self, version: Version) -> str:
        return self.buffers.get(version, version.field)

    def _form(self, role: str) -> object:
        return self._scheme.fields[field_of(role)].form

    def _spare(self, name: str) -> str:
        while name in self._held:
            name += SPARE
        return name

    def _put(self, version: Version, role: str) -> None:
        self.buffers[version], self._held[role] = role, version
