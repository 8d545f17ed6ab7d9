"""The command's values, from its flags and from a TOML job file whose keys have the same names."""

from __future__ import annotations

import difflib
import re
import tomllib
import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from hpcarrays.errors import BadTypeError, BadValueError, MissingFileError, StorageError
from hpcarrays.extension.commands import given, parse_assignment, parse_number
from hpcarrays.extension.files import open_grid

from .flags import SurveyFlags

if TYPE_CHECKING:
    import xarray as xr

_PATHS = ("model", "wavelet", "output", "plot", "checkpoint", "snapshots")
_SWITCHES = ("free_surface", "correct_dispersion", "overwrite", "dry_run")
_LONGEST_TEXT = 2**26  # bytes


def gather_values(flags: Mapping[str, object]) -> SurveyFlags:
    """Merge the flags that are set with the job file, if the model's path names one.

    A flag overrides the file. The file's paths start at its own folder.
    """
    typed = given(flags)
    path = typed.get("model")
    if not isinstance(path, Path) or path.suffix.lower() != ".toml":
        return cast(SurveyFlags, typed)
    try:
        table = tomllib.loads(_read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hint = " Put a path with backslashes in single quotes." * ("\\" in str(error))
        raise BadValueError(f"{path} is not TOML: {error}.{hint}") from None
    if not table:
        raise BadValueError(f"{path} sets nothing. Give it a model, as in model = 'vp.sgy'.")
    values = known_keys(table, [*flags, "shots"], str(path))
    for key in values.keys() & {*_PATHS, *_SWITCHES}:
        if not isinstance(values[key], str if key in _PATHS else bool) or values[key] == "":
            wanted = "a path in quotes" if key in _PATHS else "true or false"
            raise BadTypeError(f"In {path}, {key} is {values[key]!r}. Give {wanted}.")
        if key in _PATHS:
            values[key] = path.parent / Path(str(values[key])).expanduser()
    del typed["model"]
    if "source" in typed:
        values.pop("shots", None)
    if "shots" in values and "receivers" in typed:
        values["receivers_for_all"] = True
    # Either says what the source emits.
    for flag, key in (("frequency", "wavelet"), ("wavelet", "frequency"), ("wavelet", "delay")):
        if flag in typed:
            values.pop(key, None)
    return cast(SurveyFlags, values | typed)


def known_keys(table: object, keys: Collection[str], where: str) -> dict[str, object]:
    """A job file's table with its keys in standard form, once each is found among `keys`.

    Keys may be in any case, and have - for _.
    """
    if not isinstance(table, dict):
        raise BadTypeError(f"{where} is {table!r}. Give a table with {', '.join(keys)}.")
    values = {}
    for typed, value in table.items():
        if (key := typed.strip().lower().replace("-", "_")) not in keys:
            close = difflib.get_close_matches(key, keys, 1)
            hint = f"Is it {close[0]}?" if close else f"It takes {', '.join(keys)}."
            raise BadValueError(f"{where} has the unknown key {typed!r}. {hint}")
        if key in values:
            raise BadValueError(f"{where} has the key {key} twice. Keep one.")
        values[key] = value
    return values


def per_axis(value: object, option: str) -> object:
    """Text such as 10, 41x21x21 or x=30,z=10 as a number, a list or a dict."""
    if not isinstance(value, str):
        return value
    if "=" in value:
        return {dim: number(text, option) for dim, text in assignments(value, option).items()}
    numbers = [
        number(text, option) for text in re.split(r"[,;x×\s]+", value.lower().strip("()[] "))
    ]
    return numbers[0] if len(numbers) == 1 else numbers


def assignments(text: str, option: str) -> dict[str, str]:
    """Split text such as x=30,z=10 into names and values."""
    parts = re.split(r"[,;\s]+(?=[^\s,;=]+\s*=)", text.strip(",; "))
    pairs = [parse_assignment(part, option) for part in parts]
    if len({name.lower() for name, _ in pairs}) < len(pairs):
        raise BadValueError(f"{option} names an axis twice, in {text!r}.")
    return dict(pairs)


def number(text: str, option: str) -> int | float:
    """Parse a number, or refuse it in the name of `option`."""
    if (value := parse_number(text)) is None:
        raise BadValueError(f"{option} has {text!r} where a number such as 12.5 belongs.")
    return value


def parse_headers(headers: object) -> Mapping[str, object] | None:
    """Turn a list of NAME=VALUE into the `headers` of a SEG-Y reader. A table stays as it is."""
    if not isinstance(headers, list):
        return cast("Mapping[str, object] | None", headers)  # The reader checks it.
    pairs = (parse_assignment(str(text), "--header") for text in headers)
    return {
        name: text if parse_number(text) is None else parse_number(text) for name, text in pairs
    }


def read_wavelet(path: Path) -> xr.DataArray:
    """The one variable of a NetCDF file or Zarr store, or text with seconds and values."""
    import xarray as xr

    if path.suffix.lower() in (".nc", ".nc4", ".zarr"):
        variables = list(open_grid(path, "wavelet").data_vars.values())
        if len(variables) != 1:
            raise BadValueError(f"{path} has {len(variables)} variables. Keep only the wavelet.")
        return variables[0].load()
    rows: list[list[float | None]] = []
    for line, text in enumerate(_read_text(path).splitlines(), 1):
        words = re.findall(r"[^,;|\s\"']+", text.partition("#")[0])
        row = [parse_number(word) for word in words]
        if not row or (not rows and None in row[:1]):
            if re.search(r"(?i)(?<![a-z])([mµu]s(ec)?|(milli|micro)seconds?)\b", text) and not rows:
                raise BadValueError(f"{path} says {text.strip()!r}. Give its times in seconds.")
            if len(row) == 2 and row[1] is not None:
                warnings.warn(
                    f"Line {line} of {path}, {text[:60]!r}, is left out as a title. If it is a "
                    "sample, mend its time. If not, start it with #.",
                    stacklevel=1,
                )
            continue  # An empty row, or a title.
        if len(row) != 2 or None in row:
            raise BadValueError(
                f"Line {line} of {path} is {text[:60]!r}. Give a time in seconds and a value on "
                "each line, with decimal points."
            )
        rows.append(row)
    if not rows:
        raise BadValueError(f"{path} has no line with a time in seconds and a value.")
    times, values = np.array(rows, float).T
    return xr.DataArray(values, {"time": times})


def _read_text(path: Path) -> str:
    if not path.is_file():
        raise MissingFileError(f"There is no file {path}.")
    try:
        if path.stat().st_size > _LONGEST_TEXT:
            raise BadValueError(f"{path} is past the limit of 64 MiB for a text file.")
        return path.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise StorageError(f"{path} cannot be read as UTF-8 text: {error}") from None
