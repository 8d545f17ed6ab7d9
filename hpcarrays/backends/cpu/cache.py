"""Keeping built kernels on disk, where many workers on unlike nodes may share them.

A file's name is a digest of its source, compiler and processor, followed by a digest of its
contents. It is built aside and renamed into place, so there are no locks to go stale, no reader
sees half a file, and a damaged one is never loaded.
"""

from __future__ import annotations

import contextlib
import ctypes
import hashlib
import tempfile
import warnings
from pathlib import Path

from hpcarrays.backends.cache_folder import cache_folder, private
from hpcarrays.backends.cpu.compiler import Compiler
from hpcarrays.errors import UnavailableError
from hpcarrays.tracing.recording import span


def load(source: str, name: str, compiler: Compiler) -> ctypes.CDLL:
    """The library built from `source`. The source is kept beside it, to be read."""
    stem = f"{name}-{_digest((compiler.identity + source).encode())}"
    folder = cache_folder()
    try:
        return _load_in(private(folder), source, stem, compiler)
    except OSError as error:
        warnings.warn(
            f"Kernels cannot be kept in {folder} ({error.strerror or error}), so each process "
            "builds its own. Set HPCARRAYS_CACHE to a folder that only you can write to.",
            RuntimeWarning,
            stacklevel=1,
        )
    try:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            return _load_in(Path(scratch), source, stem, compiler)
    except OSError as error:
        raise UnavailableError(
            f"A kernel cannot be built and loaded: {error}. "
            "Set HPCARRAYS_CACHE to a folder of yours from which programs may run."
        ) from error


def _load_in(folder: Path, source: str, stem: str, compiler: Compiler) -> ctypes.CDLL:
    for library in folder.glob(f"{stem}-*.so"):
        with contextlib.suppress(OSError):
            if library.stem == f"{stem}-{_digest(library.read_bytes())}":
                return ctypes.CDLL(str(library))
    with tempfile.TemporaryDirectory(dir=folder, prefix=".building-") as scratch:
        text, built = Path(scratch, "kernel.c"), Path(scratch, "kernel.so")
        text.write_text(source)
        with span("compile", stem.rpartition("-")[0]):
            compiler.build(text, built)
        text.replace(folder / f"{stem}.c")
        library = built.replace(folder / f"{stem}-{_digest(built.read_bytes())}.so")
    return ctypes.CDLL(str(library))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]
