"""Bringing a block's part of the user's data into its fields, and the results out."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from hpcarrays.backends.pieces import host_chunk
from hpcarrays.errors import BadValueError
from hpcarrays.layout.box import Box
from hpcarrays.resident.sweeping import SweptBlock

from .axes import unknown_nodes
from .system import System

TOLERATED_IMBALANCE = 1e-3


def side_name(axis: int, end: int) -> str:
    return f"side {axis} {end}"


class Data:
    """`chunks` are by name: "k", "mask", each `side_name`, and a call's "f" and "vector"."""

    def __init__(self, block: SweptBlock, system: System, chunks: Mapping[str, Any]) -> None:
        self._block, self._system, self._box = block, system, block.box
        self._chunks = {name: host_chunk(c) for name, c in chunks.items()}
        self._unknown = unknown_nodes(system.axes) & block.box

    def load_matrix(self) -> None:
        block, box = self._block, self._box
        if self._system.masked:
            block.write("free", box, self._part("mask", box))
        if self._system.varies:
            block.write("x", box, self._part("k", box))
            block.run("faces")

    def load_source(self) -> None:
        """A flux through a side counts as a source in the nodes there."""
        self._block.write("b", self._box, self._masked("f", self._box))
        fluxes = [(side, self._flux(side, *where)) for side, where in self._sides(held=False)]
        for side, _ in fluxes:
            total = np.array(np.broadcast_to(self._masked("f", side), side.shape), np.float64)
            for other, values in fluxes:
                if (shared := side & other).size:
                    total[shared.within(side)] += values[shared.within(other)]
            self._block.write("b", side, total)
        self._block.set(source=self._system.source_factor, shift=0)

    def balance(self, forced: bool) -> float:
        """Remove a singular problem's imbalance, and return it."""
        parts = [(self._box, self._part("f", self._box))]
        parts += [(side, self._flux(side, *where)) for side, where in self._sides(held=False)]
        mine = np.sum(
            [[self._integral(box, g(v)) for g in (np.positive, np.abs)] for box, v in parts], 0
        )
        net, gross = self._block.seat.collectives.all_reduce(mine, np.add).tolist()
        imbalance = float(abs(net) / (gross or 1))
        if imbalance >= TOLERATED_IMBALANCE and not forced:
            system = self._system
            raise BadValueError(
                f"With no Dirichlet side, the source and the fluxes must add up to zero. They add "
                f"up to {net * system.length ** len(system.axes):.4g}, an imbalance of "
                f"{imbalance:.3g}, and {TOLERATED_IMBALANCE:g} is tolerated. Mend the data, or "
                "pass balance=True (--balance) to subtract its mean from f."
            )
        self._block.set(shift=net / self._system.volume)
        return imbalance

    def load_held_values(self) -> None:
        """`x` gets zeros, and each Dirichlet side's values. An earlier axis has the corners."""
        self._block.write("x", self._box, 0)
        for side, where in reversed(list(self._sides(held=True))):
            self._block.write("x", side, self._masked(side_name(*where), side))

    def load_vector(self, field: str) -> None:
        """Into the unknown nodes."""
        if self._unknown.size:
            self._block.write(field, self._unknown, self._masked("vector", self._unknown))

    def read(self, field: str) -> Any:
        return np.array(self._block.space.to_host(self._block.own(field).data))

    def read_beside_held(self, field: str, factor: float, held: Any = None) -> Any:
        """A field times `factor` at the unknown nodes. The others have `held`, or the vector."""
        box = self._box
        result = np.array(self._part("vector", box) if held is None else held, np.float64)
        if self._unknown.size:
            inside = self._unknown.within(box)
            free = self._part("mask", self._unknown) if self._system.masked else True
            np.multiply(self.read(field)[inside], np.float64(factor), result[inside], where=free)
        return result

    def _part(self, name: str, box: Box) -> Any:
        return np.broadcast_to(self._chunks[name], self._box.shape)[box.within(self._box)]

    def _masked(self, name: str, box: Box) -> Any:
        part = self._part(name, box)
        return np.where(self._part("mask", box), part, 0) if self._system.masked else part

    def _sides(self, held: bool) -> Iterator[tuple[Box, tuple[int, int]]]:
        """Those with data in this block, in the order of their chunks."""
        for name in self._chunks:
            if name.startswith("side"):
                axis, end = map(int, name.split()[1:])
                along = self._system.axes[axis]
                node = end * (along.size - 1)
                side = self._box.with_span(axis, (node, node + 1)) & self._box
                if side.size and along.held[end] == held:
                    yield side, (axis, end)

    def _flux(self, side: Box, axis: int, end: int) -> Any:
        system = self._system
        k = self._part("k", side) if system.varies else system.k
        width = system.axes[axis].widths[-end] * system.length
        return np.multiply(self._masked(side_name(axis, end), side), k, dtype=np.float64) / width

    def _integral(self, box: Box, values: Any) -> float:
        for axis, span in reversed(list(zip(self._system.axes, box.spans, strict=True))):
            values = np.einsum("...i,i->...", values, axis.widths[slice(*span)])
        return float(values)
