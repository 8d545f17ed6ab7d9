"""Small files that only this user can read, for the secrets of clusters that are running.

Names start with the host's, since nodes often share a home folder.
"""

from __future__ import annotations

import contextlib
import os
import socket
import tempfile
from pathlib import Path

from hpcarrays.backends.cache_folder import cache_folder, private


def write(name: str, text: str) -> Path | None:
    """Where it went, or None if there is no private place. The cluster runs without it."""
    try:
        path = _path(name)
        descriptor, new = tempfile.mkstemp(dir=path.parent)  # Its mode is 600 from the start.
        with os.fdopen(descriptor, "w") as file:
            file.write(text)
        return Path(new).replace(path)
    except OSError:
        return None


def read(name: str) -> str | None:
    try:
        return _path(name).read_text()
    except OSError:
        return None


def remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


def _path(name: str) -> Path:
    return private(private(cache_folder()) / "clusters") / f"{socket.gethostname()}-{name}"
