"""Choosing tile sizes and the steps per sweep."""

from __future__ import annotations
import os


class Tiler:
    def __init__(self, program, shape):
        self.ndim, self.shape = program.ndim, shape

    def steps_per_sweep(self, extent):
        return int(os.environ.get("K", {1: 128, 2: 48, 3: 12}[self.ndim]))

    def tile(self, owned, stored, steps):
        W = int(
            os.environ.get(
                "W", {1: 4096, 2: 1024, 3: self.shape.vectors * self.shape.lanes}[self.ndim]
            )
        )
        T = int(os.environ.get("T", 96))

        def useful(axis, most):
            if stored[axis] <= most:
                return owned[axis]
            n = -(-owned[axis] // max(1, most - steps * sum(self.shape.reach[axis])))
            return -(-owned[axis] // n)

        return useful(1, T), useful(2, W)
