"""Checking the options that several of the formats take."""

import math
from collections.abc import Sequence
from numbers import Real

import rollreg as rr


def checked_fps(fps: float) -> float:
    """Return a rate as it was given, or raise a `UsageError` unless it is a positive number."""
    if isinstance(fps, bool) or not isinstance(fps, Real) or not 0 < float(fps) < math.inf:
        raise rr.UsageError(f"fps must be a number above 0, not {fps!r}")
    return fps


def field_names(option: str, value: str | Sequence[str]) -> tuple[str, ...]:
    """Return the names in an option that is a list of them, or text with commas between them."""
    names = value.split(",") if isinstance(value, str) else value
    if not isinstance(names, Sequence) or not names or not all(isinstance(n, str) for n in names):
        raise rr.UsageError(f"{option} must name one or more fields, not {value!r}")
    return tuple(names)
