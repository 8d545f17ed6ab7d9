"""The types of arrays: on the host or on a device, in memory or lazy.

What a user may pass as an array is NumPy's `ArrayLike`, which takes in Dask's, xarray's and Zarr's.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import dask.array as da

Index = tuple[slice, ...]
"""A slice for each axis of an array."""

DType = np.dtype[np.generic]
"""The type of an array's cells, whichever that is."""

HostArray = NDArray[np.generic]
"""A NumPy array of any type."""

ByteArray = NDArray[np.uint8]
"""Raw bytes in host memory, such as a message."""

NumpyLike = NDArray[np.generic]
"""An array in memory with NumPy's whole interface: NumPy's own, CuPy's, or a wrapper like pint's.

NumPy's functions dispatch on all of them, so a type checker is told that they are NumPy's.
"""

GridArray: TypeAlias = "NumpyLike | da.Array"
"""A user's array once it has been checked and its labels taken off: in memory, or lazy."""


class Shaped(Protocol):
    """Any array, labelled or not, of which only the shape and the type of cells are needed."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> DType: ...


class Array(Shaped, Protocol):
    """Cells that can be sliced, assigned to and copied, on the host or on a device.

    This is all that a block's buffers and a lazy run's chunks have in common, since an array on an
    OpenCL device offers no more.
    """

    @property
    def nbytes(self) -> int: ...

    def __getitem__(self, index: Index, /) -> Array: ...

    def __setitem__(self, index: Index, values: Self, /) -> None: ...

    def copy(self) -> Self: ...
