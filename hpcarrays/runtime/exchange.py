"""One block's part of a halo plan: a message to and from each peer, allocated once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from hpcarrays.backends.pieces import Piece
from hpcarrays.backends.space import Message, Space
from hpcarrays.grid.partition import Index, Partition
from hpcarrays.plan.halos import Halo
from hpcarrays.runtime.transports.link import Link

_ALIGNMENT = 16


class Plan(Protocol):
    """As a `HaloPlan`."""

    @property
    def partition(self) -> Partition: ...

    def halos(self, index: Index, field: int) -> list[Halo]: ...

    def given(self, owner: Index, field: int) -> dict[Index, list[Halo]]: ...


class Exchange:
    """Fill `outgoing`, call `start` and then `finish`, and read `incoming`.

    Attributes
    ----------
    outgoing, incoming
        Views of the messages, each with its field's number.
    """

    def __init__(
        self,
        link: Link,
        space: Space,
        plan: Plan,
        dtypes: Mapping[int, np.dtype[Any]],
    ) -> None:
        """`dtypes` names the fields that are exchanged."""
        partition = plan.partition
        index = partition.index(link.rank)
        sent: dict[int, list[Halo]] = {}
        received: dict[int, list[Halo]] = {}
        for field in dtypes:
            for reader, halos in plan.given(index, field).items():
                sent.setdefault(partition.rank(reader), []).extend(halos)
            for halo in plan.halos(index, field):
                received.setdefault(partition.rank(halo.owner), []).append(halo)

        # Where halos go one way, an empty message comes back, or the sender could run far ahead.
        peers = sorted({*sent, *received})
        self.outgoing: list[tuple[int, Piece]] = []
        self.incoming: list[tuple[int, Piece]] = []
        sends, receives = (
            {peer: _lay_out(space, halos.get(peer, ()), dtypes, pieces) for peer in peers}
            for halos, pieces in ((sent, self.outgoing), (received, self.incoming))
        )
        channel = link.halo_channel(sends, receives, space)
        self.start, self.finish = channel.start, channel.finish


def _lay_out(
    space: Space,
    halos: Sequence[Halo],
    dtypes: Mapping[int, np.dtype[Any]],
    pieces: list[tuple[int, Piece]],
) -> Message:
    """A message for `halos`. Their views are added to `pieces`."""
    sizes = [halo.box.size * dtypes[halo.field].itemsize for halo in halos]
    sizes = [size + -size % _ALIGNMENT for size in sizes]
    message, offset = space.message(sum(sizes)), 0
    for (_, field, box), size in zip(halos, sizes, strict=True):
        pieces.append((field, Piece(box, message.view(offset, box.shape, dtypes[field]))))
        offset += size
    return message
