"""Which part of an input a chunk of `parallel_for`'s output reads.

A box is a tuple with a slice for each axis. Any function from the output's box to the input's is a
pattern too, such as `lambda box: box[::-1]` for a transpose.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

__all__ = ["All", "Neighborhood", "OneToOne", "Region", "Slice"]


@dataclass(frozen=True)
class OneToOne:
    """Each chunk reads the same cells. An input with fewer axes has the output's first ones."""


@dataclass(frozen=True)
class Neighborhood:
    """Each chunk reads the same cells, with `depth` more on each side.

    Both arguments are as in `map_overlap`: `{0: (2, 1)}` is two cells before and one after, along
    the first axis. With the boundary "none", a part stops at the array's edge.
    """

    depth: object
    boundary: object = "nearest"


@dataclass(frozen=True)
class Slice:
    """Each chunk reads all along `axis`, and the same cells along the other axes.

    The output may lack that axis.
    """

    axis: int


@dataclass(frozen=True)
class Region:
    """Every chunk reads the same box."""

    box: slice | Sequence[slice | Sequence[int]]


@dataclass(frozen=True)
class All:
    """Every chunk reads the whole array."""
