"""The user's data on one block: loading them into its fields, and reading the results out."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import cast

import numpy as np
from numpy.typing import NDArray

from hpcarrays.errors import BadValueError
from hpcarrays.extension.runtime import ResidentBlock, host_chunk
from hpcarrays.extension.schemes import Box

from ..discretisation.axes import unknown_nodes
from ..discretisation.system import System, side_name

Reals = NDArray[np.floating]

TOLERATED_IMBALANCE = 1e-3


class BlockData:
    """A block's chunks of the user's arrays, and the ways in which they enter its fields.

    `chunks` are by name: "k", "mask", each `side_name`, and a call's "f", "guess" or "vector".
    """

    def __init__(self, block: ResidentBlock, system: System, chunks: Mapping[str, Reals]) -> None:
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
        """Write f to `b`. A flux through a side counts as a source in the nodes there."""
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
        system, box = self._system, self._box
        parts = [(box, self._part("f", box))]
        parts += [(side, self._flux(side, *where)) for side, where in self._sides(held=False)]
        net, gross = self._integrals(parts, [(part, np.abs(values)) for part, values in parts])
        imbalance, shift = abs(net) / (gross or 1), net / system.volume
        # The shift is a source too, and moves u most where k is least.
        effect = imbalance
        if not forced and imbalance < TOLERATED_IMBALANCE <= imbalance * system.contrast:
            weak = [(part, np.abs(values) / self._part("k", part)) for part, values in parts]
            uniform, given = self._integrals([(box, 1 / self._part("k", box))], weak)
            effect = abs(shift) * uniform / given
        if effect >= TOLERATED_IMBALANCE and not forced:
            weighted = f" ({effect:.3g} when weighted by 1/k)" * (effect != imbalance)
            raise BadValueError(
                f"With no Dirichlet side, the source and the fluxes must add up to zero. They add "
                f"up to {net * system.length ** len(system.axes):.4g}, an imbalance of "
                f"{imbalance:.3g}{weighted}, and {TOLERATED_IMBALANCE:g} is tolerated. Mend the "
                "data, or pass balance=True (--balance) to subtract its mean from f."
            )
        self._block.set(shift=shift)
        return imbalance

    def held_extremes(self) -> tuple[float, float]:
        """The least and the largest value at which u is held, in any block."""
        if self._system.singular:
            return 0.0, 0.0
        held = [self._masked(side_name(*where), side) for side, where in self._sides(held=True)]
        ends = [(-float(each.min()), float(each.max())) for each in held]
        ends.append((0.0, 0.0) if self._system.masked else (-math.inf, -math.inf))
        negated, high = self._block.context.collectives.all_reduce(np.max(ends, 0), np.maximum)
        return -float(negated), float(high)

    def load_held_values(self) -> None:
        """Set `x` to zero, and to each Dirichlet side's values."""
        self._block.write("x", self._box, 0)
        self.load_sides(0)

    def load_sides(self, offset: float) -> None:
        """Write the Dirichlet sides of `x`, less `offset`. An earlier axis has the corners."""
        for side, where in reversed(list(self._sides(held=True))):
            self._block.write("x", side, _less(self._masked(side_name(*where), side), offset))

    def load_unknowns(self, field: str, name: str, offset: float = 0.0) -> None:
        """Write the chunk `name`, less `offset`, to a field's unknown nodes."""
        if self._unknown.size:
            values = _less(self._masked(name, self._unknown), offset)
            self._block.write(field, self._unknown, values)

    def restore(self, offset: float) -> None:
        """Add the offset back to `x`, and round it to the result's type."""
        block, system = self._block, self._system
        block.set(mean=-offset)
        block.run("centre x")
        self.load_sides(0)
        if system.dtype != system.result_dtype:
            with np.errstate(over="ignore"):
                block.write("x", self._box, self.read("x").astype(system.result_dtype))

    @contextlib.contextmanager
    def setting_aside(self, field: str) -> Iterator[None]:
        """Start a field from zero, and afterwards add its old values to it."""
        values = self.read(field)
        self._block.write(field, self._box, 0)
        yield
        values += self._on_host(field)
        self._block.write(field, self._box, values)

    def read(self, field: str) -> Reals:
        return np.array(self._on_host(field))

    def read_beside_held(self, field: str, factor: float, held: Reals | None = None) -> Reals:
        """A field times `factor` at the unknown nodes. The others have `held`, or the vector."""
        box = self._box
        result = np.array(self._part("vector", box) if held is None else held, np.float64)
        if self._unknown.size:
            inside = self._unknown.within(box)
            free = self._free(self._unknown) if self._system.masked else True
            np.multiply(self.read(field)[inside], np.float64(factor), result[inside], where=free)
        return result

    def _on_host(self, field: str) -> Reals:
        return cast(Reals, self._block.space.to_host(self._block.own(field).data))

    def _part(self, name: str, box: Box) -> Reals:
        whole = cast(Reals, np.broadcast_to(self._chunks[name], self._box.shape))
        return whole[box.within(self._box)]

    def _free(self, box: Box) -> NDArray[np.bool_]:
        return np.asarray(self._part("mask", box), np.bool_)

    def _masked(self, name: str, box: Box) -> Reals:
        part = self._part(name, box)
        return np.where(self._free(box), part, 0) if self._system.masked else part

    def _sides(self, held: bool) -> Iterator[tuple[Box, tuple[int, int]]]:
        """The Dirichlet or the Neumann sides in this block, each with its axis and its end."""
        for name in self._chunks:
            if name.startswith("side"):
                axis, end = map(int, name.split()[1:])
                along = self._system.axes[axis]
                node = end * (along.size - 1)
                side = self._box.with_span(axis, (node, node + 1)) & self._box
                if side.size and along.held[end] == held:
                    yield side, (axis, end)

    def _flux(self, side: Box, axis: int, end: int) -> Reals:
        system = self._system
        k = self._part("k", side) if system.varies else system.k
        width = system.axes[axis].widths[-end] * system.length
        flux: Reals = (
            np.multiply(self._masked(side_name(axis, end), side), k, dtype=np.float64) / width
        )
        return flux

    def _integrals(self, *sums: Sequence[tuple[Box, Reals]]) -> list[float]:
        """The integrals over all blocks of functions that are each a sum of parts."""
        mine = np.array([sum(self._integral(*part) for part in parts) for parts in sums])
        return list(map(float, self._block.context.collectives.all_reduce(mine, np.add)))

    def _integral(self, box: Box, values: Reals) -> float:
        for axis, span in reversed(list(zip(self._system.axes, box.spans, strict=True))):
            values = np.einsum("...i,i->...", values, axis.widths[slice(*span)])
        return float(values)


def _less(values: Reals, offset: float) -> Reals:
    return np.subtract(values, offset, dtype=np.float64) if offset else values
