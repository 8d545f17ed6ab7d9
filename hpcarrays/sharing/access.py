"""Which part of an input a chunk of `parallel_for`'s output reads.

A box is a tuple with a slice for each axis. Any function from the output's box to the input's is a
pattern too, such as `lambda box: box[::-1]` for a transpose.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

__all__ = ["All", "Neighborhood", "OneToOne", "Region", "Slice"]


@dataclass(frozen=True)
class OneToOne:
    """The same cells. An input with fewer axes has the output's first ones."""


@dataclass(frozen=True)
class Neighborhood:
    """The same cells, with `depth` more on each side.

    Both arguments are as in `map_overlap`: `{0: (2, 1)}` is two cells before and one after, along
    the first axis. With the boundary "none", a part stops at the array's edge.
    """

    depth: Any
    boundary: Any = "nearest"


@dataclass(frozen=True)
class Slice:
    """All along `axis`, and the same cells along the others. The output may lack that axis."""

    axis: int


@dataclass(frozen=True)
class Region:
    """The same box, for every chunk."""

    box: Any


@dataclass(frozen=True)
class All:
    """The whole array."""
