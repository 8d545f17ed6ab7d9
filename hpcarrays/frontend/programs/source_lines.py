"""Finding the user's own line, for the messages that refuse a program."""

from __future__ import annotations

import linecache
import sys
from types import FrameType

from hpcarrays.errors import BadTypeError

_LIBRARIES = frozenset(
    {"hpcarrays", "numpy", "scipy", "dask", "xarray", "cupy", *sys.stdlib_module_names}
)


def is_users(module: object) -> bool:
    """Whether the module of that name is the user's own."""
    return str(module).partition(".")[0] not in _LIBRARIES


def line_of(frame: FrameType, number: int | None = None) -> str:
    """A file and a line, with that line's text if it can be found."""
    file, number = frame.f_code.co_filename, number or frame.f_lineno
    text = linecache.getline(file, number).strip()
    return f"{file}, line {number}{f' ({text})' * bool(text)}"


def users_line() -> str:
    """Where the user's code is now."""
    frame = sys._getframe()
    while frame.f_back and not is_users(frame.f_globals.get("__name__")):
        frame = frame.f_back
    return line_of(frame)


def refusal(advice: str) -> BadTypeError:
    return BadTypeError(f"{users_line()}: {advice}")
