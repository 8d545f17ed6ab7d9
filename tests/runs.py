"""A small simulation that forgets nothing, so that any slip shows in its last step."""

import json

import dask
import numpy as np

import hpcarrays as ha


@ha.stencil
def wave(u, old, speed, scale):
    curve = u[1, 0] + u[-1, 0] + u[0, 1] + u[0, -1] - 4 * u[0, 0]
    return 2 * u[0, 0] - old[0, 0] + scale * speed[0, 0] * curve, u[0, 0]


U, SPEED = np.random.default_rng(0).random((2, 45, 38), np.float32)
ARGS = wave, U, U, SPEED, 0.25
BOUNDARY = {0: "periodic", 1: ("fixed", "mirror")}


def simulation(**options):
    return ha.Simulation(*ARGS, **{"boundary": BOUNDARY, **options})


def iterated(*args, **options):
    """What `iterate` gives in this process, whatever client there is."""
    with dask.config.set({"scheduler": "threads", "hpcarrays.steps-per-exchange": None}):
        results = ha.iterate(*args, **options)
        return dask.compute(*results) if isinstance(results, tuple) else [results.compute()]


def expected(steps, **options):
    return iterated(*ARGS, steps=steps, boundary=BOUNDARY, **options)


def assert_at(dataset, steps, **options):
    for name, wanted in zip(("u", "old"), expected(steps, **options), strict=True):
        assert dataset[name].values.tobytes() == wanted.tobytes()


def saved_step(path):
    """A checkpoint's step, read as the docs describe it."""
    try:
        root = json.loads((path / "zarr.json").read_text())
    except FileNotFoundError:
        return 0
    return (root["attributes"]["hpcarrays_checkpoint"]["last"] or {"step": 0})["step"]


def contents(path):
    """All files but those of the lock."""
    files = (p for p in path.rglob("*") if p.is_file() and p.name not in (".lock", ".owner"))
    return {file.relative_to(path): file.read_bytes() for file in files}
