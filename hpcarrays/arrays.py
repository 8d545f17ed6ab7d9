"""What the package asks of an array, so that NumPy's, CuPy's and a device's own can all serve."""

from __future__ import annotations

from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray

Index = tuple[slice, ...]

HostArray = NDArray[np.generic]
"""A NumPy array of any type."""


class Array(Protocol):
    """Cells that can be sliced, assigned to and copied, on the host or on a device."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[np.generic]: ...

    @property
    def nbytes(self) -> int: ...

    def __getitem__(self, index: Index, /) -> Array: ...

    def __setitem__(self, index: Index, values: Self, /) -> None: ...

    def copy(self) -> Self: ...
