"""The kernel that makes every strided copy on a device, and the options that all are built with."""

from __future__ import annotations

from hpcarrays.backends.templates import templates_of

CUDA_OPTIONS = ("--fmad=false",)
"""Fused multiply-adds are written out by `passes/multiply_adds.py`."""

COPY_AXES = 4
COPY_CELLS = 8

_TEMPLATES = templates_of("hpcarrays.backends.gpu")


def copy_source(dialect: str, itemsize: int, threads: int) -> str:
    template = _TEMPLATES.get_template("copy.c")
    return template.render(
        dialect=dialect, type=f"u{8 * itemsize}", threads=threads, cells=COPY_CELLS
    )
