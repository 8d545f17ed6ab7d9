"""Choosing tile sizes and the steps per sweep."""
from __future__ import annotations
import os, math
from typing import NamedTuple

class Tiling(NamedTuple):
    steps: int
    rows: int
    cells: int

def choose_tiling(shape, ndim, extent, stored):
    k = int(os.environ.get("K", {1:128,2:32,3:6}[ndim]))
    W = int(os.environ.get("W", {1:4096,2:1024,3:shape.vectors*shape.lanes}[ndim]))
    T = int(os.environ.get("T", 40))
    return Tiling(k, T, W)
