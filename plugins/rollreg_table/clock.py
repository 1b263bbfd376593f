"""Columns of times and of step numbers: the rate that they show, and where they start again."""

import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

import rollreg as rr

_UNITS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_UNIT = re.compile(r"(.+?)_?[_(\[](?:([mun]?s)|secs?|seconds)[)\]]?")
_UNIX_TIMES = (3e8, 5e9)  # Seconds, from 1979 to 2128.
_RATES_AGREE = 1.25  # The most by which episodes' rates may differ and still be one rate.


class Clock(NamedTuple):
    """A field of times, its values as seconds from the first, and whether it stores seconds."""

    field: str
    seconds: rr.Array
    is_seconds: bool


def _is_time(name: str) -> bool:
    match = _UNIT.fullmatch(name)
    return name == "t" or rr.Roles.usual(match[1] if match else name) == "time"


def is_clock(name: str) -> bool:
    """Return whether a column's name is that of times, or of a counter."""
    return _is_time(name) or rr.Roles.usual(name) == "counter"


def find_clock(fields: Mapping[str, rr.Array]) -> Clock | None:
    """Return the first field of times whose unit is certain, from its name or its values."""
    for name in sorted(filter(_is_time, fields), key=len):
        values = fields[name]
        if values.ndim == 1 and values.dtype == object and (ticks := _dates(values)) is not None:
            return Clock(name, (ticks - ticks[0]) * 1e-6, False)
        if values.ndim == 1 and values.dtype.kind in "if" and (unit := _unit(name, values)):
            return Clock(name, (values - np.nanmin(values)) * unit, unit == 1)
    return None


def _dates(texts: rr.Array) -> rr.Array | None:
    """Return ISO dates as microseconds, or None if they are other text."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # numpy says that it converts a time zone to UTC.
        try:
            dates = texts.astype("datetime64[us]")
        except ValueError:
            return None
    return None if np.isnat(dates).any() else dates.astype(np.int64)


def _unit(name: str, values: rr.Array) -> float | None:
    """Return the seconds in one unit. Integers such as 0, 33, 67 could be anything."""
    known = values[np.isfinite(values)]
    if len(known) < 2:
        return None
    if match := _UNIT.fullmatch(name):
        return _UNITS[match[2] or "s"]
    for unit in _UNITS.values():
        if _UNIX_TIMES[0] < known.min() * unit < _UNIX_TIMES[1]:
            return unit if unit < 1 or np.median(np.diff(known)) < 60 else None
    has_fractions = (known != known.round()).any()
    return 1.0 if has_fractions and abs(np.median(np.diff(known))) <= 1 else None


def common_rate(episodes: Sequence[rr.Array]) -> float | None:
    """Return the steps a second, given each episode's times, or None if they have no one rate.

    Pauses and dropped rows are left out. A rate within the jitter of an integer is that integer.
    """
    gaps = [own[np.isfinite(own)] for own in map(np.diff, episodes)]
    every = np.concatenate(gaps)
    if not len(every) or np.median(every) <= 0:
        return None
    medians = [np.median(own) for own in gaps if len(own) >= 4] or [1]
    if max(medians) > _RATES_AGREE * min(medians):
        return None
    period = np.median(every)
    # A late row makes one gap long and the next short, so the limits are symmetric.
    regular = every[abs(every - period) < 0.75 * period]
    if not len(regular):
        return None
    rate = 1 / regular.mean()
    uncertainty = 3 * regular.std() / regular.mean() / np.sqrt(len(regular))
    is_integer = round(rate) and abs(rate - round(rate)) <= rate * max(uncertainty, 1e-4)
    return round(rate) if is_integer else float(f"{rate:.4g}")


def restarts(clocks: Iterable[rr.Array]) -> list[int]:
    """Return the rows at which a clock that usually advances falls back most of the way."""
    found = set()
    for values in clocks:
        steps = np.diff(values)
        if 2 * (steps > 0).sum() <= len(steps):
            continue
        start = values[0]
        for row in (np.flatnonzero(steps < 0) + 1).tolist():
            if 0 < values[row - 1] - start < 2 * (values[row - 1] - values[row]):
                found.add(row)
                start = values[row]
    return sorted(found)
