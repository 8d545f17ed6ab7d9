"""The problem that the command's flags pose: the reference case, or one in files."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

import numpy as np
import xarray as xr
from dask.utils import format_bytes
from distributed.system import MEMORY_LIMIT

from hpcarrays.errors import BadValueError, TooLargeError
from hpcarrays.extension.commands import parse_assignment, parse_dim, parse_sizes

from ..inputs.boundaries import Condition, Dirichlet, Neumann
from .files import InputFiles

_OF_THE_CASE = ("intervals", "ndim")
_OF_A_FILE = (
    "variable",
    "zarr_fill",
    "dims",
    "spacing",
    "boundary",
    "coefficient",
    "mask",
    "guess",
    "exact",
)
_RULES: dict[str, type[Dirichlet | Neumann]] = {"dirichlet": Dirichlet, "neumann": Neumann}
_DEFAULT_INTERVALS = {2: "1000", 3: "128"}
_LEAST_ARRAYS = 6
"""Of the grid's size, in any solve of the reference case."""


class PoissonFlags(TypedDict, total=False):
    """Those of the command's flags that are set, as `command.py` describes them."""

    file: Path
    intervals: str
    ndim: int
    variable: str
    zarr_fill: str
    dims: str
    spacing: str
    boundary: list[str]
    coefficient: str
    mask: str
    guess: str
    exact: str
    preconditioner: str
    rtol: float
    step_tol: float
    maxiter: int
    balance: bool
    dtype: str
    backend: str
    chunks: str
    output: Path
    plot: Path
    overwrite: bool


@dataclass(frozen=True)
class PosedProblem:
    """The arguments of the command's solve, with a line about each and the files that were read."""

    f: xr.DataArray
    dims: tuple[Hashable, ...]
    boundary: object
    fields: Mapping[str, float | xr.DataArray]
    """Those of coefficient, mask, guess and exact that there are."""
    described: Mapping[str, str]
    inputs: Sequence[tuple[str, Path]] = ()


def pose(flags: PoissonFlags) -> PosedProblem:
    """The problem in the file that the flags name, or else the reference case."""
    dtype = flags.get("dtype", "float64").lower()
    if dtype not in ("float32", "float64"):
        raise BadValueError(f"--dtype is {flags['dtype']!r}. Use float64 or float32.")
    if "file" in flags:
        for key in sorted(flags.keys() & _OF_THE_CASE):
            raise BadValueError(f"--{key} is for the reference case. Leave it or the file out.")
        return _from_files(flags, dtype)
    for key in sorted(flags.keys() & _OF_A_FILE):
        flag = f"--{key.replace('_', '-')}"
        raise BadValueError(f"{flag} is for a problem of your own. Name a file that holds f.")
    return _reference(_intervals(flags.get("intervals"), flags.get("ndim")), dtype)


def _intervals(text: str | None, ndim: int | None) -> tuple[int, ...]:
    if ndim is not None and ndim not in _DEFAULT_INTERVALS:
        raise BadValueError(f"--ndim is {ndim}. Use 2 or 3.")
    text = _DEFAULT_INTERVALS[ndim or 2] if text is None else text
    sizes = parse_sizes(text, "--intervals", ndim or 2)
    if len(sizes) not in ([ndim] if ndim else _DEFAULT_INTERVALS):
        raise BadValueError(f"--intervals has {len(sizes)} sizes. Give 1, or {ndim or '2 or 3'}.")
    return sizes


def _reference(intervals: Sequence[int], dtype: str) -> PosedProblem:
    """The case whose solution is ln(1 + p), where p is the product of the coordinates."""
    least = math.prod(n + 1 for n in intervals) * np.dtype(dtype).itemsize * _LEAST_ARRAYS
    if least > MEMORY_LIMIT:
        raise TooLargeError(
            f"{'×'.join(map(str, intervals))} intervals need over {format_bytes(least)}, and this "
            f"machine has {format_bytes(MEMORY_LIMIT)} of memory. Use fewer --intervals."
        )
    dims = "zyx"[-len(intervals) :]
    nodes = {dim: np.linspace(0, 3, n + 1) for dim, n in zip(dims, intervals, strict=True)}
    axes = np.ix_(*nodes.values())
    product = functools.reduce(np.multiply, axes)
    slopes = sum(math.prod(axes[:axis] + axes[axis + 1 :]) ** 2 for axis in range(len(axes)))
    f = xr.DataArray((slopes / (1 + product) ** 2).astype(dtype, copy=False), nodes, list(dims))
    exact = f.copy(data=np.log1p(product))
    name = f"the reference case, u = ln(1 + {dims[::-1]})"
    return PosedProblem(f, f.dims, Dirichlet(exact), {"exact": exact}, {"f": name})


def _from_files(flags: PoissonFlags, dtype: str) -> PosedProblem:
    files = InputFiles(
        flags["file"],
        flags.get("variable"),
        flags.get("dims"),
        flags.get("spacing"),
        flags.get("zarr_fill"),
    )
    given = dict(flags)
    texts = {key: name for key, name in (("coefficient", "k"), ("mask", "mask")) if name in files}
    texts |= {
        key: str(given[key]) for key in ("coefficient", "mask", "guess", "exact") if key in given
    }
    fields = {key: files.value(text, f"--{key}") for key, text in texts.items()}
    if "mask" in fields:
        # A missing value, as over land, is outside.
        fields["mask"] = (fields["mask"] > 0) | (fields["mask"] < 0)
    sides = _sides(flags.get("boundary", ()), files.dims)
    boundary = {dim: _rules(text, dim, files) for dim, text in sides.items()}
    described = {
        "f": f"{files.f.name} in {flags['file']}",
        "boundary": "; ".join(f"{dim}={text}" for dim, text in sides.items()),
    }
    return PosedProblem(
        files.f.astype(dtype), files.dims, boundary, fields, described | texts, files.inputs
    )


def _sides(entries: Sequence[str], dims: Sequence[Hashable]) -> dict[Hashable, str]:
    """Each dimension's rules, as typed. An entry with a name goes before one without."""
    default, named = "dirichlet:0", {}
    for text in (part for entry in entries for part in re.split(r"[,;](?=[^,;:]*=)", entry)):
        if "=" in text.partition(":")[0]:
            name, rules = parse_assignment(text, "--boundary")
            named[parse_dim(name, dims, "--boundary")] = rules
        else:
            default = text
    return dict.fromkeys(dims, default) | named


def _rules(text: str, dim: Hashable, files: InputFiles) -> Condition | tuple[Condition, ...]:
    rules: list[Condition] = []
    for part in text.split(","):
        word, _, value = (piece.strip() for piece in part.partition(":"))
        if word.lower() == "periodic" and not value:
            rules.append("periodic")
        elif word.lower() in _RULES:
            rules.append(_RULES[word.lower()](files.value(value or "0", "--boundary", dim)))
        else:
            raise BadValueError(
                f"--boundary has {part!r} where a rule belongs. Use dirichlet:VALUE, "
                "neumann:VALUE or periodic, as in x=dirichlet:1.5,neumann:0."
            )
    return rules[0] if len(rules) == 1 else tuple(rules)
