"""The labels of a program's results. Each argument keeps its own, as staggered fields must."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, cast

import numpy as np

from hpcarrays.errors import BadValueError
from hpcarrays.frontend.programs.inputs import ProgramInputs
from hpcarrays.io.labels import default_dims, is_labelled, with_labels

if TYPE_CHECKING:
    import xarray as xr


def labels_of(inputs: ProgramInputs) -> xr.Dataset:
    """The changed arguments as a Dataset, on arrays that take no memory.

    An argument with no labels gets those of a labelled field along the same axis of the grid, if
    that has its size. Other axes of the grid are z, y and x, with their size if it is not the
    largest field's. Any other axis is named for its argument.
    """
    import xarray as xr

    compiled, leaves = inputs.compiled, inputs.leaves
    places = {
        number: dict(enumerate(argument.places)) for number, argument in compiled.fields.items()
    }
    names: dict[tuple[int | None, int], Hashable] = {}
    for argument in (n for n in places if is_labelled(leaves[n].given)):
        for axis, (dim, size) in enumerate(
            cast("xr.DataArray", leaves[argument].given).sizes.items()
        ):
            names.setdefault((places[argument][axis], size), dim)
    taken = {leaves[n].name for n in inputs.changed}
    taken |= {dim for n in inputs.changed for dim in getattr(leaves[n].given, "dims", ())}
    largest, plain = (
        compiled.fields[compiled.largest].box.shape,
        default_dims(len(compiled.scheme.shape)),
    )

    def dim_of(argument: int, axis: int, size: int) -> Hashable:
        if (place := places.get(argument, {}).get(axis)) is None:
            return f"{leaves[argument].name}_axis_{axis}"
        name = plain[place] if size == largest[place] else f"{plain[place]}_{size}"
        return names.get((place, size), name + "_" * (name in taken))

    variables = {}
    for argument in inputs.changed:
        leaf, shape = leaves[argument], np.shape(leaves[argument].array)
        data = np.broadcast_to(np.zeros((), inputs.dtype_of(argument)), shape)
        if is_labelled(leaf.given):
            variables[leaf.name] = cast(
                "xr.DataArray", with_labels(data, leaf.given, range(len(shape)))
            )
        else:
            variables[leaf.name] = xr.DataArray(
                data, dims=[dim_of(argument, *each) for each in enumerate(shape)]
            )
    try:
        # Without this, xarray would pad staggered fields to the union of their coordinates.
        xr.align(*variables.values(), join="exact", copy=False)
        if clashes := variables.keys() & {
            n for each in variables.values() for n in (*each.dims, *each.coords)
        }:
            raise ValueError(
                f"{min(clashes)!r} names both an argument and a dimension or coordinate"
            )
        return xr.Dataset(variables)
    except ValueError as error:
        raise BadValueError(
            f"The arguments' labels do not go together: {error}. Give staggered fields "
            "dimensions of their own, such as x and x_face."
        ) from None
