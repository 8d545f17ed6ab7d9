"""Reading the user's grid and data, and refusing what cannot be solved."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, cast

import dask.array as da
import numpy as np
from dask.base import compute
from numpy.typing import NDArray

from hpcarrays.errors import BadTypeError, BadValueError
from hpcarrays.extension.arguments import as_array, is_labelled, on_grid, unlabelled, widened

from ..discretisation.axes import Doubles, NodeAxis
from ..discretisation.system import PRECONDITIONERS, System, side_name
from .boundaries import Condition, Dirichlet, evaluate_on

if TYPE_CHECKING:
    import xarray as xr

Values = NDArray[np.floating] | NDArray[np.bool_] | da.Array
"""Numbers on the grid, or a mask, which may be lazy. CuPy's arrays pass for NumPy's."""

_SHORT_ROW = 24  # nodes
_MOST_CONTRAST = 1e100


class Problem:
    """One slice's checked grid, boundary, coefficient and mask: all but its source and guess.

    Attributes
    ----------
    grid
        f's labels, on no memory.
    order
        Those of f's axes in the solver's memory. A short one is not last, as short rows are slow.
    arrays
        By their names in `BlockData`, in that order of axes, with sizes of 1 where they broadcast.
    """

    def __init__(
        self,
        grid: xr.DataArray,
        conditions: Sequence[tuple[Condition, Condition]],
        coefficient: object,
        mask: object,
        preconditioner: object,
        labels: Mapping[Hashable, np.generic],
    ) -> None:
        self.grid = grid
        longest = int(np.argmax(grid.shape)) if grid.shape[-1] < _SHORT_ROW else grid.ndim - 1
        self.order = [*(axis for axis in range(grid.ndim) if axis != longest), longest]
        self.arrays: dict[str, Values] = {}
        masked = self._read_mask(mask)
        weakest, strongest = self._read_coefficient(coefficient)

        self._coordinates = _coordinates(grid)
        gaps = [_intervals(values) for values in self._coordinates.values()]
        length, axes = min(float(each.min()) for each in gaps), []
        for pair, intervals in zip(conditions, gaps, strict=True):
            wraps = pair[0] == "periodic"
            last = (intervals[0] + intervals[-1]) / 2 * wraps
            held = isinstance(pair[0], Dirichlet), isinstance(pair[1], Dirichlet)
            axes.append(NodeAxis.of(np.append(intervals, last) / length, held, wraps))
        self.arrays |= self.sides(conditions, labels)
        word = preconditioner.lower() if isinstance(preconditioner, str) else preconditioner
        if not isinstance(word, str | None) or word not in PRECONDITIONERS:
            raise BadValueError(f"preconditioner is {word!r}. Use 'multigrid', 'jacobi' or None.")
        in_memory, contrast = tuple(axes[axis] for axis in self.order), strongest / weakest
        self.system = System(in_memory, length, strongest, contrast, masked, grid.dtype.name, word)

    def sides(
        self,
        conditions: Sequence[tuple[Condition, Condition]],
        labels: Mapping[Hashable, np.generic],
    ) -> dict[str, Values]:
        """The boundary's values, as in `arrays`. A function may take the slice's `labels` too."""
        return {
            side_name(self.order.index(axis), end): self._read_side(condition.g, labels, axis, end)
            for axis, pair in enumerate(conditions)
            for end, condition in enumerate(pair)
            if not isinstance(condition, str)
        }

    def field(self, value: object, name: str) -> Values:
        """Check a source or a guess, which must be finite wherever the mask is true."""
        array = self._on_grid(value, name)
        self._check_finite(array, name, self.arrays.get("mask"))
        return array

    def labelled(self, array: Values) -> xr.DataArray:
        """An array in the solver's order of axes, with f's order and labels."""
        return self.grid.copy(deep=False, data=array.transpose(np.argsort(self.order).tolist()))

    def _on_grid(
        self, value: object, name: str, grid: xr.DataArray | None = None, kinds: str = "iuf"
    ) -> Values:
        grid = self.grid if grid is None else grid
        array = as_array(unlabelled(value, name, grid, "the grid"), name)
        if isinstance(getattr(array, "_meta", array), np.ma.MaskedArray):
            raise BadTypeError(f"{name} is a masked array. Fill it, and give mask= instead.")
        if array.dtype.kind not in kinds:
            wanted = "booleans" if "b" in kinds else "real numbers"
            raise BadTypeError(f"{name} holds {array.dtype}. Give {wanted}.")
        array = on_grid(array, grid.shape, name, "the grid there", False)
        return cast(Values, array.transpose(self.order))

    def _read_mask(self, mask: object) -> bool:
        """Check the mask and keep it. Returns whether it holds any node."""
        if mask is None:
            return False
        array = self._on_grid(mask, "mask", kinds="biuf")
        plain, whole = compute(((array == 0) | (array == 1)).all(), array.all())
        if not plain:
            raise BadValueError(
                "mask has values besides 0 and 1. Give booleans, as from notnull()."
            )
        if not whole:
            self.arrays["mask"] = array != 0
        return not whole

    def _read_coefficient(self, coefficient: object) -> tuple[float, float]:
        array = self._on_grid(1.0 if coefficient is None else coefficient, "coefficient")
        low, high = map(float, compute(array.min(), array.max()))
        if not 0 < low <= high < np.inf:
            found = self._first(array, ~(np.isfinite(array) & (array > 0)))
            raise BadValueError(f"The coefficient k must be positive and finite, but is {found}.")
        if high / low > _MOST_CONTRAST:
            raise BadValueError(
                f"The coefficient spans {low:g} to {high:g}, past the limit of "
                f"{_MOST_CONTRAST:g} to 1. Clip it."
            )
        if low < high:
            self.arrays["k"] = array.copy()
        return low, high

    def _read_side(
        self, g: object, labels: Mapping[Hashable, np.generic], axis: int, end: int
    ) -> Values:
        import xarray as xr

        grid, dim = self.grid, self.grid.dims[axis]
        name = f"the boundary value at the {('first', 'last')[end]} {dim}"
        there = slice(-1, None) if end else slice(1)
        side = grid.isel({dim: there})
        if isinstance(g, xr.DataArray):
            if g.sizes.get(dim, 1) != 1:
                unlabelled(g, name, grid, "the grid")
                g = g.isel({dim: there})
            g = g.drop_vars([dim], errors="ignore")
        elif callable(g):
            places = [v[there] if d == dim else v for d, v in self._coordinates.items()]
            nodes = dict(zip(grid.dims, np.ix_(*places), strict=True))
            g = evaluate_on(g, {**labels, **nodes}, name.capitalize())
        elif isinstance(g, np.ndarray) and g.shape == grid.shape:
            g = g[(*[slice(None)] * axis, there)]
        elif isinstance(g, np.ndarray) and g.shape == (*grid.shape[:axis], *grid.shape[axis + 1 :]):
            g = np.expand_dims(g, axis)
        array, inner = self._on_grid(g, name, side), self.order.index(axis)
        mask = self.arrays.get("mask")
        mask = None if mask is None else mask[(*[slice(None)] * inner, there)]
        self._check_finite(array, name, mask, side)
        return array.copy()

    def _check_finite(
        self, array: Values, name: str, mask: Values | None, grid: xr.DataArray | None = None
    ) -> None:
        fine = np.isfinite(array) if mask is None else np.isfinite(array) | np.logical_not(mask)
        if not fine.all():
            raise BadValueError(
                f"{name[0].upper() + name[1:] if ' ' in name else name} is "
                f"{self._first(array, ~fine, grid)}. Mend it, as with fillna, or mask it out."
            )

    def _first(self, array: Values, bad: Values, grid: xr.DataArray | None = None) -> str:
        """A bad value, and where it is."""
        grid = self.grid if grid is None else grid
        index = tuple(map(int, np.unravel_index(int(da.asarray(bad).argmax()), bad.shape)))
        value = float(np.broadcast_to(array, bad.shape)[index])
        dims = [grid.dims[axis] for axis in self.order]
        place = ", ".join(f"{d} = {float(grid[d][i]):g}" for d, i in zip(dims, index, strict=True))
        return f"{value:g} at {place}" if bad.size > 1 else f"{value:g}"


def parse_grid(f: xr.DataArray) -> xr.DataArray:
    """Check f, and give its labels on zeros of the result's type."""
    if not is_labelled(f):
        raise BadTypeError(
            f"f must be an xarray.DataArray, with the nodes as coordinates, not {type(f).__name__}."
        )
    if f.dtype.kind not in "iuf" or f.dtype.name in ("float16", "float128"):
        raise BadTypeError(f"f holds {f.dtype}. Give float32 or float64.")
    return labels_of(f, np.dtype(np.float32 if f.dtype.name == "float32" else np.float64))


def labels_of(f: xr.DataArray, dtype: np.dtype[np.floating]) -> xr.DataArray:
    """The dimensions and coordinates of f, with zeros that take no memory."""
    grid: xr.DataArray = f.copy(deep=False, data=np.broadcast_to(dtype.type(0), f.shape))
    grid.attrs, grid.encoding = {}, {}
    return grid


def _intervals(nodes: Doubles) -> Doubles:
    """The distances between nodes. Those that differ only by the nodes' rounding become equal."""
    intervals = np.abs(np.diff(nodes))
    rounding = min(4 * np.spacing(np.abs(nodes).max()), 1e-6 * intervals.min())
    return np.full_like(intervals, intervals.mean()) if np.ptp(intervals) <= rounding else intervals


def _coordinates(grid: xr.DataArray) -> dict[Hashable, Doubles]:
    found = {}
    for dim in grid.dims:
        if dim not in grid.coords or grid[dim].dtype.kind not in "iuf":
            raise BadValueError(f"f has no coordinate of numbers along {dim}. Assign the nodes'.")
        found[dim] = values = widened(grid[dim].to_numpy())
        with np.errstate(invalid="ignore"):
            steps = np.diff(values) * np.sign(values[-1] - values[0])
        if (bad := ~(np.isfinite(steps) & (steps > 0))).any():
            at = int(bad.argmax())
            raise BadValueError(
                f"The coordinate {dim} goes from {values[at]:g} to {values[at + 1]:g} at index "
                f"{at}. It must be finite, and rise or fall throughout: sort it, and drop "
                "repeated nodes."
            )
    return found
