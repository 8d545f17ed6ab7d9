"""`Block`: what a user's block program is handed."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import TypeVar, cast, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hpcarrays.arrays import Array, DType, HostArray, NumpyLike
from hpcarrays.backends.pieces import Piece, host_chunk
from hpcarrays.backends.space import Space
from hpcarrays.errors import BadTypeError, BadValueError
from hpcarrays.grid.boundary import Edges, Word
from hpcarrays.grid.partition import Partition
from hpcarrays.plan.domain import Domain
from hpcarrays.plan.halos import HaloPlan, interior
from hpcarrays.plan.padding import Slices, padding_constants, padding_copies
from hpcarrays.runtime.exchange import Exchange
from hpcarrays.runtime.teams.team import RankContext
from hpcarrays.tracing.recording import span

_Reduced = TypeVar("_Reduced", bound=np.generic | HostArray)

_OPERATIONS = {"sum": np.add, "max": np.maximum, "min": np.minimum}
_MOST_REDUCED = 2**20  # bytes


class Block:
    """One block's handle on its run. `run_blocks` makes it.

    A block's arrays are padded: they have `depth` cells of halo around its own. All blocks must
    make the same exchanges and reductions, in the same order.

    Attributes
    ----------
    rank, count
        This block's number, from 0, and how many there are.
    shape
        Of the whole grid.
    cells
        The slices of the grid that this block owns.
    own
        The slices of a padded array that hold those cells.
    interior, border
        Lists of windows: slices of a padded array, each a region with `depth` cells around it.
        The regions cover the block once. The interior's window has no halo cell in it, and no
        exchange reads its region.
    """

    def __init__(
        self,
        context: RankContext,
        space: Space,
        domain: Domain,
        partition: Partition,
        edges_for: Callable[[DType], Edges],
    ) -> None:
        self.rank: int = context.link.rank
        self.count: int = context.link.size
        self.shape: tuple[int, ...] = domain.shape
        index = partition.index(self.rank)
        self._box = box = partition.box(index)
        window = box.grow(domain.reach)
        self.cells: Slices = box.within(domain.box)
        self.own: Slices = box.within(window)

        self._domain, self._plan = domain, HaloPlan(domain.reads(1), partition)
        sent = [halo.box for halos in self._plan.given(index, 0).values() for halo in halos]
        # A mirror's source lies one cell further in.
        mirrors = [Word.MIRROR in rules for rules in domain.edges[0]]
        rim = [max(r) + (m and any(r)) for r, m in zip(domain.reach, mirrors, strict=True)]
        inner = interior(box.grow(tuple((-cells, -cells) for cells in rim)), sent)
        self.interior: list[Slices] = [inner.grow(domain.reach).within(window)] * bool(inner.size)
        self.border: list[Slices] = [s.grow(domain.reach).within(window) for s in box.minus(inner)]

        self._context, self._space, self._edges_for = context, space, edges_for
        self._padded = window.shape
        self._prepared: dict[tuple[DType, ...], _PreparedExchange] = {}
        self._under_way: tuple[_PreparedExchange, tuple[NumpyLike, ...]] | None = None

    def start_exchange(self, *arrays: NumpyLike) -> None:
        """Send the padded arrays' borders, and return at once.

        Until `finish_exchange`, change no cell of their borders, and read none of their halos.
        """
        if self._under_way:
            raise BadValueError(
                "An exchange is under way. Call finish_exchange first, or start one for all arrays."
            )
        for array in arrays:
            if getattr(array, "shape", None) != self._padded:
                raise BadValueError(
                    f"start_exchange takes padded arrays, of shape {self._padded} on this block, "
                    f"not {getattr(array, 'shape', array)!r}. Make one with np.zeros_like."
                )
        dtypes = tuple([array.dtype for array in arrays])
        if (prepared := self._prepared.get(dtypes)) is None:
            prepared = self._prepared[dtypes] = self._prepare(dtypes)
        with span("pack", "pack"):
            for field, index, view in prepared.pack:
                view[...] = arrays[field][index]
        prepared.exchange.start(self._context.link)
        self._under_way = prepared, arrays

    def finish_exchange(self) -> None:
        """Wait for the halos, and fill them in. Beyond the grid, the boundary rules fill them."""
        if not self._under_way:
            raise BadValueError("No exchange is under way. Call start_exchange first.")
        (prepared, arrays), self._under_way = self._under_way, None
        prepared.exchange.finish()
        with span("pack", "unpack"):
            for array in arrays:
                own = array[self.own]
                for target, source in prepared.images:
                    array[target] = own[source]
            for field, index, values in prepared.unpack:
                arrays[field][index] = values

    @overload
    def all_reduce(self, value: _Reduced, op: str = "sum") -> _Reduced: ...
    @overload
    def all_reduce(self, value: float, op: str = "sum") -> float: ...
    @overload
    def all_reduce(self, value: ArrayLike, op: str = "sum") -> NDArray[np.number]: ...
    def all_reduce(self, value: ArrayLike, op: str = "sum") -> ArrayLike:
        """The "sum", "max" or "min" over the blocks of a number, or of each entry of an array.

        The values are combined in block order, so every block gets the same bits, as NumPy's.
        """
        if not isinstance(op, str) or op not in _OPERATIONS:
            raise BadValueError(f"Unknown op {op!r}. Use 'sum', 'max' or 'min'.")
        on_gpu = hasattr(value, "__cuda_array_interface__")
        value = np.asarray(host_chunk(cast(Array, value)) if on_gpu else value)
        if value.dtype.kind not in "biufc":
            raise BadTypeError(f"all_reduce takes numbers, not {value.dtype}.")
        if not 0 < value.nbytes <= _MOST_REDUCED:
            raise BadValueError(f"all_reduce takes 1 byte to 1 MiB, not {value.nbytes:,} bytes.")
        return self._context.collectives.all_reduce(value, _OPERATIONS[op])

    def _prepare(self, dtypes: tuple[DType, ...]) -> _PreparedExchange:
        """Allocate the messages, and work out the copies, for exchanging arrays of `dtypes`."""
        domain, box, space = self._domain, self._box, self._space
        if any(dtype.hasobject for dtype in dtypes):
            raise BadTypeError("An array of Python objects cannot be exchanged. Use numbers.")
        edges = tuple(map(self._edges_for, dtypes))
        all_ = Domain(domain.shape, edges or domain.edges, domain.footprints * max(len(edges), 1))
        plan = HaloPlan(all_.reads(1), self._plan.partition)
        exchange = Exchange(space, plan, self.rank, dict(enumerate(dtypes)))
        window = box.grow(domain.reach)

        def chunk_of(piece: Piece) -> NumpyLike:
            return cast(NumpyLike, space.to_chunk(piece.data))

        pack = [(i, p.box.within(window), chunk_of(p)) for i, p in exchange.outgoing]
        unpack: list[tuple[int, Slices, NumpyLike | np.generic]] = [
            (field, target, chunk_of(piece)[source])
            for field, piece in exchange.incoming
            for target, source in padding_copies(domain, box, piece.box)
        ]
        for field, rules in enumerate(edges):
            one = dataclasses.replace(domain, edges=(rules,))
            unpack += [(field, *constant) for constant in padding_constants(one, box)]
        return _PreparedExchange(exchange, pack, list(padding_copies(domain, box, box)), unpack)


@dataclasses.dataclass
class _PreparedExchange:
    """An exchange for arrays of some types, with the copies that go with it.

    Attributes
    ----------
    pack, unpack
        An array's number, slices of it, and the view of a message that they go to or come from.
        Beyond the grid, a constant may stand in place of a view.
    images
        The target and the source of each halo that a block fills from its own cells.
    """

    exchange: Exchange
    pack: list[tuple[int, Slices, NumpyLike]]
    images: list[tuple[Slices, Slices]]
    unpack: list[tuple[int, Slices, NumpyLike | np.generic]]


def padded(block: Block, chunk: NumpyLike) -> NumpyLike:
    """A new padded array that holds `chunk`, with zeros around it."""
    array = np.zeros(block._padded, chunk.dtype.newbyteorder("="), like=chunk)
    array[block.own] = chunk
    return array


def own_part(block: Block, value: object) -> NumpyLike | None:
    """The block's cells of a result, if it is an array with or without padding."""
    shape, array = getattr(value, "shape", None), cast(NumpyLike, value)
    if shape == block._padded:
        return array[block.own]
    return array if shape == block._box.shape else None


def check_finished(block: Block) -> None:
    if block._under_way:
        raise BadValueError("The program returned with an exchange under way. Finish it first.")
