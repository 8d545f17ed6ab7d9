"""Telling a file's format, by what the user says, its first bytes, or its name."""

from __future__ import annotations

import codecs
import os
from pathlib import Path

from hpcarrays.errors import BadTypeError, BadValueError, MissingFileError, StorageError

FORMATS = ("segy", "su", "raw", "netcdf", "hdf5", "zarr", "npy")

_SHORT = {"sgy": "segy", "seg-y": "segy", "nc": "netcdf", "nc4": "netcdf", "h5": "hdf5"}
_MARKS = {
    b"CDF\x01": "netcdf",
    b"CDF\x02": "netcdf",
    b"CDF\x05": "netcdf",
    b"\x89HDF\r\n": "hdf5",
    b"MATLAB 7.3": "hdf5",
    b"\x93NUMPY": "npy",
}
_UNREAD = {
    b"\x1f\x8b\x08": "compressed with gzip. Unpack it first",
    b"PK\x03\x04": "a zip archive, as .npz files are. Unpack it first",
    b"MATLAB 5.0": "an old MATLAB file. Save it with -v7.3, or read it with scipy.io.loadmat",
    b"version https://git-lfs": "a Git LFS pointer. Fetch the data with git lfs pull",
    b"<!DOCTYPE html": "a web page. Download the data again",
}


def as_path(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise BadTypeError(f"A file's name must be text or a Path, not {type(path).__name__}.")
    return Path(os.path.expanduser(path))


def find_format(path: Path, stated: str | None) -> str:
    """Which of `FORMATS` a file has, unless that is `stated`. One that shows no other is raw."""
    word = str(stated).strip(". ").lower()
    word = _SHORT.get(word, word)
    if stated is not None and word not in FORMATS:
        raise BadValueError(f"Unknown format {stated!r}. Use one of {', '.join(FORMATS)}.")
    try:
        if not path.exists():
            raise FileNotFoundError
        if path.is_dir():
            return "zarr"
        if not path.is_file():
            raise OSError("it is not a regular file")
        with path.open("rb") as file:
            start = file.read(32)
    except FileNotFoundError:
        raise MissingFileError(f"There is no file {path}.") from None
    except OSError as error:
        raise StorageError(f"{path} cannot be read: {error}") from None
    if not start:
        raise StorageError(f"{path} is empty. Copy or write it again.")
    if stated is not None:
        return word
    for mark, name in _MARKS.items():
        if start.startswith(mark):
            return name
    for mark, what in _UNREAD.items():
        if start.startswith(mark):
            raise StorageError(f"{path} is {what}.")
    suffix = path.suffix.lower()[1:]
    suffix = _SHORT.get(suffix, suffix)
    if suffix in FORMATS:
        return suffix
    if not start.removeprefix(codecs.BOM_UTF8).translate(None, b"0123456789+-.eE,; \t\r\n"):
        raise StorageError(f"{path} is text. Read it with np.loadtxt, and save it with np.save.")
    return "raw"
