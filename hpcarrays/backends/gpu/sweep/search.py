"""Finding the fastest launch shape for a large block, once for each stencil, device and size."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import json
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from hpcarrays.backends.cache_folder import cache_folder, private
from hpcarrays.backends.gpu.sweep.buffers import SweepBuffers, SweepSetup
from hpcarrays.backends.gpu.sweep.shapes import LaunchShape
from hpcarrays.backends.gpu.sweep.source import write_source
from hpcarrays.grid.box import Box

_found: dict[tuple[object, ...], LaunchShape] = {}


def fastest(
    setup: SweepSetup, shapes: Sequence[LaunchShape], box: Box, sample: Callable[[], SweepBuffers]
) -> LaunchShape:
    """The launch shape that is fastest on `box`, from the cache or by timing each on `sample()`.

    All shapes give the same bits, so the choice needn't be the same in each process.
    """
    sizes = tuple(size.bit_length() for size in setup.on_axes(box.shape, 1))
    key = (setup.device, setup.formula, sizes)
    if key not in _found:
        source = write_source(setup.formula, shapes[0], setup.device.dialect)
        digest = hashlib.sha256(repr((setup.device.name, source, shapes, sizes)).encode())
        name = f"launch-{digest.hexdigest()[:24]}.json"
        _found[key] = _load_choice(name, shapes) or _store_choice(
            name, _time_all(setup, shapes, box, sample())
        )
    return _found[key]


def _time_all(
    setup: SweepSetup, shapes: Sequence[LaunchShape], box: Box, block: SweepBuffers
) -> LaunchShape:
    def seconds(shape: LaunchShape) -> float:
        setup.device.finish()
        start = time.perf_counter()
        block.launch(shape, box)
        setup.device.finish()
        return (time.perf_counter() - start) / shape.steps

    # The first launch of each also compiles it.
    return min(shapes, key=lambda shape: min(seconds(shape) for _ in range(3)))


def _load_choice(name: str, shapes: Sequence[LaunchShape]) -> LaunchShape | None:
    with contextlib.suppress(OSError, ValueError):
        kept = json.loads((private(cache_folder()) / name).read_text())
        return next((shape for shape in shapes if dataclasses.asdict(shape) == kept), None)
    return None


def _store_choice(name: str, shape: LaunchShape) -> LaunchShape:
    with contextlib.suppress(OSError):
        folder = private(cache_folder())
        with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as file:
            json.dump(dataclasses.asdict(shape), file)
        Path(file.name).replace(folder / name)
    return shape
