"""−∇·(k∇u) = f by finite volumes, as a SciPy matrix. It shares no code with the package."""

import functools
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu, spsolve


class System(NamedTuple):
    """Flat. A held node has a row of the identity, and its value in `b`."""

    matrix: sp.csr_array
    b: np.ndarray
    held: np.ndarray
    volume: np.ndarray
    magnitude: float
    """∫|f| + ∮|kg|"""
    source: np.ndarray
    """`b` without the share of the held values."""
    faces: tuple
    """Each face's two nodes, and its conductance."""

    @property
    def singular(self):
        return not self.held.any()

    @property
    def imbalance(self):
        return abs(self.b.sum()) / self.magnitude

    def balanced(self):
        if not self.singular:
            return self
        return self._replace(b=self.b - self.volume * self.b.sum() / self.volume.sum())

    def solve(self):
        """If it is singular, the solution of zero weighted mean."""
        if not self.singular:
            return np.atleast_1d(spsolve(self.matrix.tocsc(), self.b))
        u = np.append(0, spsolve(self.matrix[1:, 1:].tocsc(), self.balanced().b[1:]))
        return u - np.average(u, weights=self.volume)

    def solve_exactly(self):
        """The direct solver's answer, refined until it is right at any contrast and offset.

        A diagonal entry rounds away a weak face beside a strong one. So residuals are added up
        from each face's flux, in extended precision.
        """
        here, there, conductance = self.faces
        source, free = self.source.astype(np.longdouble), ~self.held
        if self.singular:
            source -= self.volume * (source.sum() / self.volume.astype(np.longdouble).sum())
            free[self.matrix.diagonal().argmax()] = False
        offset = self.b[self.held][0] if self.held.any() else 0
        u = np.where(self.held, self.b.astype(np.longdouble) - offset, 0)
        factors = splu(self.matrix[free][:, free].tocsc())
        for _ in range(50):
            flux, r = conductance * (u[here] - u[there]), source.copy()
            np.subtract.at(r, here, flux)
            np.add.at(r, there, flux)
            u[free] += (step := factors.solve(r[free].astype(float)))
            if np.abs(step).max() <= 1e-9 * np.ptp(u):
                return u - np.average(u, weights=self.volume) if self.singular else u + offset
        raise AssertionError("The direct solver does not converge.")

    def residual(self, u):
        b, free = self.balanced().b, ~self.held
        r = b - self.matrix @ np.asarray(u, float).ravel()
        return np.linalg.norm(r[free]) / np.linalg.norm(b[free])


def intervals_and_widths(nodes, periodic):
    """Interval i follows node i. A periodic axis has one more, which wraps."""
    gaps = np.abs(np.diff(np.asarray(nodes, float)))
    if periodic:
        gaps = np.append(gaps, (gaps[0] + gaps[-1]) / 2)
        return gaps, (gaps + np.roll(gaps, 1)) / 2
    return gaps, (np.append(gaps, 0) + np.append(0, gaps)) / 2


def assemble(coordinates, f, sides, k=1.0, mask=True):
    """For each axis, `sides` has "periodic" or two pairs of "D" or "N" and g on the whole grid."""
    shape = tuple(map(len, coordinates))
    f, k = (np.broadcast_to(np.asarray(a, float), shape) for a in (f, k))
    mask = np.broadcast_to(np.asarray(mask, bool), shape)
    number = np.arange(f.size).reshape(shape)
    gaps, widths = zip(
        *(
            intervals_and_widths(x, s == "periodic")
            for x, s in zip(coordinates, sides, strict=True)
        ),
        strict=True,
    )
    volume = functools.reduce(np.multiply.outer, widths)
    b = volume * np.where(mask, f, 0)
    magnitude = np.abs(b).sum()
    held, values = ~mask, np.zeros(shape)
    matrix, faces = sp.csr_array((f.size, f.size)), []

    for axis, size in enumerate(shape):
        along = [-1 if other == axis else 1 for other in range(len(shape))]
        area = volume / widths[axis].reshape(along)
        here = np.arange(len(gaps[axis]))
        there = (here + 1) % size
        k0, k1 = k.take(here, axis), k.take(there, axis)
        c = (2 / (1 / k0 + 1 / k1) * area.take(here, axis) / gaps[axis].reshape(along)).ravel()
        i, j = number.take(here, axis).ravel(), number.take(there, axis).ravel()
        faces.append((i, j, c))
        places = np.concatenate([i, j, i, j]), np.concatenate([i, j, j, i])
        matrix += sp.coo_array((np.concatenate([c, c, -c, -c]), places), matrix.shape)
        if sides[axis] == "periodic":
            continue
        for end, (kind, g) in zip((0, -1), sides[axis], strict=True):
            side = (slice(None),) * axis + (end,)
            g = np.broadcast_to(np.asarray(g, float), shape)[side]
            if kind == "D":
                values[side] = np.where(held[side], values[side], g)
                held[side] = True
            else:
                flux = k[side] * g * area[side]
                b[side] += flux
                magnitude += np.abs(flux).sum()

    held, values = held.ravel(), values.ravel()
    free, fixed = (sp.diags_array(part.astype(float)) for part in (~held, held))
    source, faces = b.ravel(), tuple(map(np.concatenate, zip(*faces, strict=True)))
    b = np.where(held, values, source - matrix @ values)
    matrix = (free @ matrix @ free + fixed).tocsr()
    return System(matrix, b, held, volume.ravel(), magnitude, source, faces)
