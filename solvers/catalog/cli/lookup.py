"""Finding the stencil or program that a command line names, in the catalog or in a file."""

from __future__ import annotations

import inspect
import runpy
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import cast

from hpcarrays import Program, Stencil, stencil
from hpcarrays.errors import BadValueError, HpcArraysError, MissingFileError
from hpcarrays.extension.schemes import formula_of

from ..stencils import STENCILS


def load_step(text: str) -> Stencil | Program[..., object]:
    """Find what `text` names: a stencil in the catalog, `file.py`, or `file.py:function`."""
    if (key := text.lower().replace("_", "-")) in STENCILS:
        return STENCILS[key]
    file, _, name = text.rpartition(":") if not text.lower().endswith(".py") else (text, "", "")
    if not file.lower().endswith(".py"):
        raise BadValueError(
            f"Unknown stencil {text!r}. Use one of {', '.join(STENCILS)}, or your own as "
            "file.py or file.py:function."
        )
    if not (path := Path(file).absolute()).is_file():
        raise MissingFileError(f"There is no file {file}.")
    sys.path.insert(0, str(path.parent))  # As for a script, its neighbours can be imported.
    try:
        chosen = _choose(runpy.run_path(str(path)), name, file)
        if isinstance(chosen, Program):
            return chosen
        found = stencil(chosen)
        formula_of(found)
    except Exception as error:
        lines = [
            f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)
        ]
        if isinstance(error, HpcArraysError) and not lines:
            raise
        where = f"{file}, line {lines[-1]}" if lines else file
        kind = "" if isinstance(error, HpcArraysError) else f"{type(error).__name__}: "
        raise BadValueError(f"{where}: {kind}{error}") from error
    return found


def _choose(module: dict[str, object], name: str, file: str) -> Callable[..., object]:
    stencils = [key for key, value in module.items() if isinstance(value, Stencil | Program)]
    functions = [
        key
        for key, value in module.items()
        if inspect.isfunction(value) and value.__module__ == module["__name__"]
    ]
    options = stencils or functions
    if name in module or (not name and len(options) == 1):
        return cast("Callable[..., object]", module[name or options[0]])  # `stencil` checks it.
    if not options:
        raise BadValueError(
            f"{file} has no stencil. Define a function with @hpcarrays.stencil or "
            "@hpcarrays.program."
        )
    lacking = f"has no {name!r}" if name else "has several stencils"
    raise BadValueError(f"{file} {lacking}. Write {file}:NAME, with one of {', '.join(options)}.")
