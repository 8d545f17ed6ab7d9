"""`Stencil`: a user's function, recorded as a formula."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from hpcarrays.errors import BadTypeError, BadValueError, HpcArraysError
from hpcarrays.frontend.randomness import generator_states
from hpcarrays.frontend.symbols import ArgumentSymbol, FormulaRecorder, Symbol
from hpcarrays.grid.axes import is_integer
from hpcarrays.grid.box import Reach
from hpcarrays.ir.formula import Formula, Read, Scalar

MAX_ARGUMENTS = 64

_MOST_CALLS = 4


class Stencil:
    """The rule that gives a cell's next value. Made by `stencil` or `Stencil.from_weights`."""

    def __init__(self, function: Callable[..., object]) -> None:
        if not callable(function):
            raise BadTypeError(
                f"A stencil is made from a function, not from {type(function).__name__}. "
                "For an array of weights, use Stencil.from_weights."
            )
        self.__name__: str = getattr(function, "__name__", "stencil")
        self.__doc__ = function.__doc__
        self.__signature__ = inspect.signature(function)
        self._function = function
        # Mistakes show where the stencil is defined, unless it uses a name defined further down.
        with contextlib.suppress(NameError):
            self._formula  # noqa: B018

    @classmethod
    def from_weights(cls, w: ArrayLike, origin: int | Sequence[int] | None = None) -> Stencil:
        """The stencil ``out[i] = sum of w[k] * u[i + k - origin]``.

        Parameters
        ----------
        w
            Weights, in 1 to 3 dimensions. Cells of weight zero are not read.
        origin
            The index of the weight that lies on the cell; by default ``size // 2`` on each axis.

        Examples
        --------
        >>> Stencil.from_weights([1, -2, 1]).reach
        ((1, 1),)
        >>> Stencil.from_weights([1, -2, 1], origin=2).reach
        ((2, 0),)
        """
        try:
            weights = np.asarray(w)
        except ValueError as error:
            raise BadValueError(f"The weights must form a rectangular array: {error}") from None
        if weights.dtype.kind not in "biuf":
            raise BadTypeError(f"Weights must be real numbers, not {weights.dtype}.")
        if not 1 <= weights.ndim <= 3 or not weights.size:
            raise BadValueError(
                f"Weights need 1 to 3 dimensions and a value, but have shape {weights.shape}."
            )
        if not np.isfinite(weights).all():
            raise BadValueError("The weights hold NaN or infinity. Use finite numbers.")
        centre = _centre(origin, weights.shape)

        def weighted(u: Symbol) -> object:
            cells = zip(*np.nonzero(weights), strict=True) if weights.any() else [centre]
            terms = (
                (1 * weights[cell].item()) * u[tuple(map(operator.sub, cell, centre))]
                for cell in cells
            )
            return functools.reduce(operator.add, terms)

        return cls(weighted)

    @property
    def reach(self) -> Reach:
        """The cells read before and after a cell, per axis."""
        return recorded_now(self).footprint().reach

    def __call__(self, *args: object, **kwargs: object) -> Any:
        """Call the function itself, so that one stencil can serve inside another."""
        # The result is the user's function's, so callers must be free to compute with it.
        if any(getattr(value, "ndim", 0) for value in (*args, *kwargs.values())):
            raise BadTypeError(
                f"{self.__name__} is a stencil, and is not called on arrays. "
                f"Use hpcarrays.iterate({self.__name__}, ..., steps=1)."
            )
        return self._function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<Stencil {self.__name__}({', '.join(self.__signature__.parameters)})>"

    @functools.cached_property
    def _formula(self) -> Formula:
        return self._record(None)

    def _record(self, earlier: Formula | None) -> Formula:
        """Record the function until two calls in a row agree, and it draws no random number.

        Another thread may draw one meanwhile, but hardly each time. If the formula equals
        `earlier`, that same object is returned.
        """
        for _ in range(_MOST_CALLS):
            states = generator_states(self._function)
            formula = _record_once(self._function, self.__name__, self.__signature__)
            if earlier and formula == earlier and states == generator_states(self._function):
                return earlier
            earlier = formula
        raise BadValueError(
            f"The stencil {self.__name__} draws a random number, or reads something else that "
            "changes from call to call. It is recorded, so that would be one constant for all "
            "cells and steps. Pass an array of such numbers as a field."
        )


def stencil(function: Callable[..., object]) -> Stencil:
    """Make a stencil from a function that returns one cell's next value.

    An argument that is indexed, relative to the cell, is a field; the others are scalars. The
    function returns the next value of its first argument, or a tuple for its first few. It is
    called with stand-ins, by each `iterate` or `Simulation`, and globals are read at that time.

    Examples
    --------
    >>> @stencil
    ... def upwind(u, courant):
    ...     return u[0] - courant * (u[0] - u[-1])
    >>> upwind.reach
    ((1, 0),)
    """
    return function if isinstance(function, Stencil) else Stencil(function)


def formula_of(stencil: Stencil) -> Formula:
    """The stencil as it was last recorded."""
    return stencil._formula


def recorded_now(stencil: Stencil) -> Formula:
    """The stencil with the values that its globals have now: the same object, if unchanged."""
    stencil._formula = stencil._record(stencil._formula)
    return stencil._formula


def field_arguments(formula: Formula) -> list[int]:
    """Which arguments of an untyped formula are fields: those updated and those indexed."""
    read = {node.field for node in formula.nodes if isinstance(node, Read)}
    return sorted(read.union(range(len(formula.outputs))))


def _record_once(
    function: Callable[..., object], name: str, signature: inspect.Signature
) -> Formula:
    """Call the function with symbols, and check the formula that it computes."""
    parameters = list(signature.parameters.values())
    if any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters):
        raise BadTypeError(f"The stencil {name} takes *args or **kwargs. Name each argument.")
    if not 1 <= len(parameters) <= MAX_ARGUMENTS:
        raise BadValueError(
            f"The stencil {name} has {len(parameters)} arguments. "
            f"It needs at least 1, and the limit is {MAX_ARGUMENTS}."
        )
    recorder = FormulaRecorder()
    names = tuple(signature.parameters)
    call = signature.bind_partial()
    call.arguments.update({n: ArgumentSymbol(recorder, slot, n) for slot, n in enumerate(names)})
    try:
        result = function(*call.args, **call.kwargs)
    except HpcArraysError:
        raise
    except (TypeError, ValueError, IndexError, AttributeError) as error:
        kind = BadValueError if isinstance(error, ValueError) else BadTypeError
        raise kind(
            f"The stencil {name} raised {error!r}. It is called with stand-ins for single cells, "
            "which have no shape, dtype or value. Convert one with .astype(), and look values up "
            "with np.where or np.select."
        ).with_traceback(error.__traceback__) from error
    results = result if isinstance(result, tuple | list) else (result,)
    if result is None or not 1 <= len(results) <= len(names):
        raise BadValueError(
            f"The stencil {name} returns {0 if result is None else len(results)} values. It must "
            f"return the next value of its first argument, or a tuple for at most {len(names)}."
        )
    outputs = [recorder.position(value) for value in results]

    ranks = sorted({len(node.offset) for node in recorder.nodes if isinstance(node, Read)})
    if not ranks:
        raise BadValueError(
            f"The stencil {name} indexes no argument. Read cells as in {names[0]}[0, 0]."
        )
    if len(ranks) > 1:
        raise BadValueError(
            f"The stencil {name} reads with {ranks[0]} indices and with {ranks[1]}. Give every "
            "read one index per dimension; an array with fewer dimensions is broadcast."
        )
    formula = Formula(name, ranks[0], (), (), names).rewritten(recorder, outputs)
    fields = field_arguments(formula)
    for node in formula.nodes:
        if isinstance(node, Scalar) and node.slot in fields:
            field = names[node.slot]
            raise BadTypeError(
                f"{field} is a field of {name}, but is used without an index. "
                f"Write {field}{[0] * formula.ndim} for the cell itself."
            )
    return formula


def _centre(origin: object, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The index of the weight that lies on the cell."""
    if origin is None:
        return tuple(size // 2 for size in shape)
    given = origin.tolist() if isinstance(origin, np.ndarray) else origin
    cell = given if isinstance(given, tuple | list) else [given] * len(shape)
    if len(cell) != len(shape) or not all(
        is_integer(i) and 0 <= i < size for i, size in zip(cell, shape, strict=True)
    ):
        raise BadValueError(f"origin must be an index into weights of shape {shape}, not {origin}.")
    return tuple(map(int, cast("Sequence[int]", cell)))
