"""A package's public names, each imported at its first use, so that `--help` need not load Dask."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence


def on_first_use(
    package: str, homes: Mapping[str, Sequence[str]]
) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of `package`. `homes` has each module's names."""
    modules = {name: f"{package}.{module}" for module, names in homes.items() for name in names}
    known = vars(sys.modules[package])

    def find(name: str) -> object:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        # As an import statement does, this also finds a module in a folder.
        known[name] = getattr(__import__(modules[name], fromlist=[name]), name)
        return known[name]

    return find, lambda: sorted({*known, *modules})
