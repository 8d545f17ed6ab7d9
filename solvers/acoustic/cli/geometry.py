"""The command's shots: places as users type them, and those it takes if there are none."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from hpcarrays.errors import BadTypeError, BadValueError

from ..physics.medium import Medium
from ..physics.quantities import Doubles
from ..survey.planner import check_size
from ..survey.settings import WaveSettings
from ..survey.shots import MOST_POINTS, Shot, parse_points
from .job_file import assignments, known_keys, number

MOST_SHOTS = 100_000


def make_shots(values: Mapping[str, object], medium: Medium, settings: WaveSettings) -> list[Shot]:
    """Make a shot for each source point in the flags or the job file.

    A table of `shots` has its own receivers, or else the common ones.
    """
    tables = values.get("shots", [{}])
    if not isinstance(tables, list):
        raise BadTypeError("In the job file, start each shot with [[shots]], in double brackets.")
    shots: list[Shot] = []
    longest, line = 0, {medium.dims[-1]: medium.vp[medium.dims[-1]].to_numpy()}
    for position, table in enumerate(tables):
        own = known_keys(table, ("source", "receivers"), f"Shot {position} of the job file")
        if values.get("receivers_for_all"):
            own.pop("receivers", None)
        chosen = {**values, **own}
        sources = _points(chosen.get("source", _middle(medium)), "source")
        receivers = _points(chosen["receivers"], "receivers") if "receivers" in chosen else None
        if (count := len(shots) + _count(sources)) > MOST_SHOTS:
            raise BadValueError(f"{count:,} sources are past the limit of {MOST_SHOTS:,} shots.")
        longest = max(longest, _count(receivers or line))
        check_size(settings, medium, count, longest)
        for place in zip(*sources.values(), strict=True):
            source = dict(zip(sources, place, strict=True))
            shots.append(Shot(source, receivers or source | line))
    return shots


def _middle(medium: Medium) -> dict[str, float]:
    """The default source: in the middle, two nodes below the top."""
    nodes = {dim: min(2, n - 1) if dim == "z" else n // 2 for dim, n in medium.vp.sizes.items()}
    return {str(dim): float(medium.vp[dim][node]) for dim, node in nodes.items()}


def _count(points: Mapping[str, Doubles]) -> int:
    return len(next(iter(points.values())))


def _points(given: object, what: str) -> dict[str, Doubles]:
    """Parse one group of points, or a list of groups, into an array for each axis."""
    groups = [_group(each, what) for each in (given if isinstance(given, list) else [given])]
    if len({frozenset(group) for group in groups}) != 1:
        raise BadValueError(f"Give each group of {what} the same axes, and at least one group.")
    return {dim: np.concatenate([group[dim] for group in groups]) for dim in groups[0]}


def _group(given: object, what: str) -> dict[str, Doubles]:
    """Parse one group of points.

    Ranges span a grid, whose first axis runs slowest. Lists pair point by point.
    """
    if isinstance(given, str):
        given = assignments(given, f"--{what}")
    if not isinstance(given, dict):
        raise BadTypeError(f"{what} is {given!r}. Give its axes, as in {{ x = 500, z = 20 }}.")
    axes = {dim: _along(v, what) if isinstance(v, str) else v for dim, v in given.items()}
    ranges = {dim: values for dim, values in axes.items() if isinstance(values, np.ndarray)}
    if (count := math.prod(map(len, ranges.values()))) > MOST_POINTS:
        raise BadValueError(
            f"The ranges of --{what} span a grid of {count:,} points, past the limit of "
            f"{MOST_POINTS:,}. Give longer steps."
        )
    for position, (dim, values) in enumerate(ranges.items()):
        axes[dim] = values.reshape(-1, *[1] * (len(ranges) - position))
    return parse_points(axes, what)


def _along(text: str, what: str) -> float | Doubles:
    """A number, or FIRST:LAST:STEP, which includes the last."""
    numbers = [float(number(part, f"--{what}")) for part in text.split(":")]
    if len(numbers) == 1:
        return numbers[0]
    steps = (numbers[1] - numbers[0]) / numbers[2] if len(numbers) == 3 and numbers[2] else -1
    if not 0 <= steps < MOST_POINTS:
        raise BadValueError(
            f"--{what} has the range {text!r}. Give FIRST:LAST:STEP, as in 0:1000:12.5, with up "
            f"to {MOST_POINTS:,} points."
        )
    return numbers[0] + numbers[2] * np.arange(math.floor(steps + 1e-9) + 1)
