"""The solver's stencils. A is the sum over a node's faces of conductance × difference.

Fields: `x` the solution, `b` the source, `r` the residual, `z` its correction, `p` the direction,
`t` scratch. `T0`, ... are the conductances to the next node along each axis. Where k is constant
they are products of the axes' own `g0`, ... and the widths `w0`, ... instead.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from hpcarrays import Stencil
from hpcarrays.extension.schemes import Symbol, stencil_over

_Arguments = Mapping[str, Symbol]

_SATURATION = 2.0
"""A sink is at most a node's conductances over this. A stronger one would pin a coarse cell."""


def _stencil(
    *names: str, matrix: bool = True
) -> Callable[[Callable[..., object]], Callable[..., Stencil]]:
    """Make a method of `MatrixForm` a stencil with those arguments, and then the matrix's."""

    def decorate(method: Callable[..., object]) -> Callable[..., Stencil]:
        @functools.cache
        def make(form: MatrixForm, *options: int) -> Stencil:
            function = functools.partial(lambda f: method(form, f, *options))
            vars(function)["__name__"] = method.__name__
            listed = [name.format(*options) for name in names]
            widths = [f"w{axis}" for axis in range(form.ndim)]
            given = [part for name in listed for part in (widths if name == "widths" else [name])]
            return stencil_over(function, list(dict.fromkeys(given + form.matrix * matrix)))

        return make

    return decorate


@dataclass(frozen=True)
class MatrixForm:
    """The kind of matrix that a level has, with a method for each stencil that depends on it.

    `varies` says whether k does. A mask is the field `free` on the finest level, and `sink` below.
    """

    ndim: int
    varies: bool
    masked: bool
    finest: bool

    @property
    def matrix(self) -> list[str]:
        kinds = "T" if self.varies else "gw"
        names = [f"{kind}{axis}" for kind in kinds for axis in range(self.ndim)]
        return names + ["free" if self.finest else "sink"] * self.masked

    @property
    def here(self) -> tuple[int, ...]:
        return (0,) * self.ndim

    # The residual, and conjugate gradients

    @_stencil("r", "x", "b", "source", "shift", "scale", "widths")
    def residual(self, f: _Arguments) -> object:
        o = self.here
        source = self._volume(f) * ((f["b"][o] - f["shift"]) * f["source"])
        return f["scale"] * self._free(f, source - self._flux(f, "x"))

    @_stencil("r", "p", "alpha")
    def descend(self, f: _Arguments) -> object:
        return f["r"][self.here] - f["alpha"] * self._apply(f, "p")

    @_stencil("p", "x", "z", "beta", "step", matrix=False)
    def turn_and_move(self, f: _Arguments) -> object:
        o = self.here
        p = f["z"][o] + f["beta"] * f["p"][o]
        return p, f["x"][o] + f["step"] * p

    @_stencil("p", "x", "r", "beta", "step")
    def move_and_turn(self, f: _Arguments, jacobi: bool) -> object:
        o = self.here
        z = f["r"][o] * (1 / self._diagonal(f)) if jacobi else f["r"][o]
        return z + f["beta"] * f["p"][o], f["x"][o] + f["step"] * f["p"][o]

    @_stencil("rr", "rz", "pAp", "zAp", "ApMAp", "top", "r", "p")
    def products(self, f: _Arguments, jacobi: bool) -> object:
        r, p, ap = f["r"][self.here], f["p"][self.here], self._apply(f, "p")
        inverse = 1 / self._diagonal(f) if jacobi else None
        z, m_ap = (r, ap) if inverse is None else (r * inverse, ap * inverse)
        return r * r, r * z, p * ap, z * ap, ap * m_ap, np.abs(p)

    @_stencil("rz", "zAz", "top_z", "r", "z")
    def corrected_products(self, f: _Arguments) -> object:
        z = f["z"][self.here]
        return f["r"][self.here] * z, z * self._apply(f, "z"), np.abs(z)

    @_stencil("rr", "top", "r", "p", matrix=False)
    def sizes(self, f: _Arguments) -> object:
        return f["r"][self.here] ** 2, np.abs(f["p"][self.here])

    @_stencil("rr", "sum", "top", "r", matrix=False)
    def norms(self, f: _Arguments) -> object:
        r = f["r"][self.here]
        return r * r, r, np.abs(r)

    @_stencil("top", "x", matrix=False)
    def largest(self, f: _Arguments) -> object:
        return np.abs(f["x"][self.here])

    @_stencil("sum", "x", "widths", matrix=False)
    def weighted_sum(self, f: _Arguments) -> object:
        return self._volume(f) * f["x"][self.here]

    @_stencil("u", "mean", matrix=False)
    def centre(self, f: _Arguments) -> object:
        return f["u"][self.here] - f["mean"]

    # Multigrid

    @_stencil("new", "r", "omega")
    def first_smoothing(self, f: _Arguments) -> object:
        return f["r"][self.here] * (f["omega"] / self._diagonal(f))

    @_stencil("new", "old", "r", "omega")
    def smoothing(self, f: _Arguments) -> object:
        defect = f["r"][self.here] - self._apply(f, "old")
        return f["old"][self.here] + defect * (f["omega"] / self._diagonal(f))

    @_stencil("t", "z", "r")
    def defect(self, f: _Arguments) -> object:
        return f["r"][self.here] - self._apply(f, "z")

    @_stencil("z", "free", matrix=False)
    def mask(self, f: _Arguments) -> object:
        return self._free(f, f["z"][self.here])

    # Setting up

    @_stencil("T{0}", "x", "g{0}", "widths", "per_k", matrix=False)
    def conductance(self, f: _Arguments, axis: int) -> object:
        """The conductances along an axis, from k, which is in `x`. Beyond the last node, k is 0."""
        a, b = (f["x"][offset] * f["per_k"] for offset in (self.here, self._next(axis, 1)))
        area = _product(f[f"w{other}"][self.here] for other in range(self.ndim) if other != axis)
        return a * (2 * b / (a + b)) * (area * f[f"g{axis}"][self.here])

    @_stencil("t")
    def sink_for_below(self, f: _Arguments) -> object:
        faces = self._faces(f, lambda conductance, offset: conductance)
        if self.finest:
            return (1 - f["free"][self.here]) * faces * (1 / _SATURATION)
        sink = f["sink"][self.here]
        return sink * (faces / (faces + _SATURATION * sink))

    def _apply(self, f: _Arguments, field: str) -> Symbol:
        flux = self._flux(f, field)
        if self.masked and not self.finest:
            with_sink: Symbol = flux + f["sink"][self.here] * f[field][self.here]
            return with_sink
        return self._free(f, flux)

    def _flux(self, f: _Arguments, field: str) -> Symbol:
        """The net flux out of a node. Differences come first, so that a constant gives zero."""
        u = f[field]
        return self._faces(f, lambda conductance, offset: conductance * (u[self.here] - u[offset]))

    def _diagonal(self, f: _Arguments) -> Symbol:
        faces = self._faces(f, lambda conductance, offset: conductance)
        return faces + f["sink"][self.here] if self.masked and not self.finest else faces

    def _faces(self, f: _Arguments, term: Callable[[Symbol, tuple[int, ...]], Symbol]) -> Symbol:
        along: list[Symbol] = []
        for axis in range(self.ndim):
            faces, back = f[f"{'T' if self.varies else 'g'}{axis}"], self._next(axis, -1)
            along.append(term(faces[self.here], self._next(axis, 1)) + term(faces[back], back))
        if self.varies:
            return _total(along)
        total, area = along[0], f["w0"][self.here]
        for axis in range(1, self.ndim):
            width = f[f"w{axis}"][self.here]
            total, area = total * width + area * along[axis], area * width
        return total

    def _free(self, f: _Arguments, value: Symbol) -> Symbol:
        return f["free"][self.here] * value if self.masked else value

    def _volume(self, f: _Arguments) -> Symbol:
        return _product(f[f"w{axis}"][self.here] for axis in range(self.ndim))

    def _next(self, axis: int, cells: int) -> tuple[int, ...]:
        return tuple(cells * (each == axis) for each in range(self.ndim))


def _total(terms: Iterable[Symbol]) -> Symbol:
    return functools.reduce(operator.add, terms)


def _product(factors: Iterable[Symbol]) -> Symbol:
    return functools.reduce(operator.mul, factors)


def chebyshev_weights(ndim: int, degree: int) -> list[float]:
    """The weights of Jacobi steps that damp best what the next level can't hold."""
    low, high = {2: 0.4, 3: 0.28}[ndim], 2.0
    angles = (math.pi * (k + 0.5) / degree for k in range(degree))
    return [2 / (high + low + (high - low) * math.cos(angle)) for angle in angles]
