"""The folder in which back ends keep what they have built."""

from __future__ import annotations

import os
import stat
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    chosen = os.environ.get("HPCARRAYS_CACHE") or platformdirs.user_cache_dir("hpcarrays")
    return Path(chosen).absolute()


def private(folder: Path) -> Path:
    """Make a folder that only this user can write to, and return it; or raise OSError.

    Whoever can write to the cache can run code as this user.
    """
    for step in (*reversed(folder.parents), folder):
        # Anyone can take a name in a folder such as /tmp, and later swap what is below it.
        is_public = os.path.lexists(step) and step.parent.stat().st_mode & stat.S_IWOTH
        if is_public and step.lstat().st_uid not in (0, os.getuid()):
            raise PermissionError(f"another user has made {step}")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.stat()
    if status.st_uid != os.getuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError("others can write there")
    return folder
