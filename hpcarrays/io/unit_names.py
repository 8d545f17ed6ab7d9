"""Reading units of length and time, in the spellings that files and people use."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from fractions import Fraction

FOOT = Fraction("0.3048")

_LENGTHS = {
    "m|met(er|re)s?": Fraction(1),
    "km|kilomet(er|re)s?": Fraction(1000),
    "cm|centimet(er|re)s?": Fraction(1, 100),
    "mm|millimet(er|re)s?": Fraction(1, 1000),
    "[uμ]m|microns?|micromet(er|re)s?": Fraction(1, 10**6),
    "f|ft|feet|foot": FOOT,
    "kft|kilofeet": 1000 * FOOT,
    "in|inch(es)?": FOOT / 12,
}
_TIMES = {
    "s|secs?|seconds?": Fraction(1),
    "ms|msecs?|milliseconds?": Fraction(1, 1000),
    "[uμ]s|[uμ]secs?|microseconds?": Fraction(1, 10**6),
    "ns|nanoseconds?": Fraction(1, 10**9),
}
_UNSTATED = {"", "-", "unknown", "none", "n/a"}
_TERM = re.compile(r"\s*([/*.·⋅_]?)\s*([a-zμ]+)([-+]?\d)?\s*")


@dataclass(frozen=True)
class Unit:
    """A unit: `scale` times metres to the power `length` and seconds to the power `time`."""

    scale: Fraction
    length: int
    time: int


def stated_units(attrs: Mapping[Hashable, object]) -> str | None:
    """The text of a `units` attribute, unless it says nothing."""
    for key in ("units", *attrs):
        if key in attrs and str(key).lower() in ("units", "unit"):
            value = attrs[key]
            text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
            text = text.strip(" \0")
            return None if text.lower() in _UNSTATED else text
    return None


def parse_unit(text: str) -> Unit | None:
    """The unit that `text` spells, if it is made of lengths and times.

    >>> parse_unit("s²/km²")
    Unit(scale=Fraction(1, 1000000), length=-2, time=2)
    """
    text = unicodedata.normalize("NFKC", text).lower().replace("−", "-").strip()
    if len(text) > 80:
        return None
    text = re.sub(r"\s*(\^|\*\*)\s*|[{}\[\]$]", "", text)
    text = re.sub(r"[\s_]per[\s_]", "/", text)
    text = re.sub(r"^(m|km|f|ft)ps$", r"\1/s", text)
    text = re.sub(r"^(m|km|ft)s-1$", r"\1/s", text)  # Nobody means "per millisecond".
    outer = 1
    if whole := re.fullmatch(r"\(([^()]*)\)(-?\d)?", text):
        text, outer = whole[1], int(whole[2] or 1)
    text = re.sub(r"\((-?\d)\)", r"\1", text)

    scale, powers, end = Fraction(1), [0, 0], 0
    while term := _TERM.match(text, end):
        power = outer * int(term[3] or 1) * (-1 if term[1] == "/" else 1)
        known = [
            (kind, size)
            for kind, names in enumerate((_LENGTHS, _TIMES))
            for pattern, size in names.items()
            if re.fullmatch(pattern, term[2])
        ]
        if not known:
            return None
        kind, size = known[0]
        scale *= size**power
        powers[kind] += power
        end = term.end()
    return Unit(scale, *powers) if text and end == len(text) else None
