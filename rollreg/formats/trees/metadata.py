"""Arrays with a row for each episode, which become its metadata and perhaps its instruction."""

import math
from collections.abc import Collection, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from rollreg.columns.base import Column
from rollreg.errors import UsageError
from rollreg.formats.trees.tree import role_of_name

_MAX_METADATA_BYTES = 16 << 20
_RATE_NAMES = ("fps", "frame_rate", "framerate")


def fits_metadata(array: Column) -> bool:
    """Return whether an array is small enough to be read on opening."""
    return len(array) * array.spec.nbytes <= _MAX_METADATA_BYTES


def row_values(array: Column) -> list[Any]:
    """Read each row of an array, as a Python value if it is a scalar."""
    rows = array.read(np.arange(len(array)))
    return list(rows.tolist() if rows.ndim == 1 else rows)


def instruction_key(metas: Sequence[Mapping[str, Any]], candidates: Collection[str]) -> str | None:
    """Return the candidate that holds each episode's task in words, if any does.

    It has a usual name for that, or else is the only one whose texts read as sentences.
    """
    texts = {key: [str(meta[key]) for meta in metas if key in meta] for key in candidates}
    named = [key for key in texts if role_of_name(key) == "instruction"]
    sentences = [key for key, own in texts.items() if own and all(map(_is_sentence, own))]
    found = named or (sentences if len(sentences) == 1 else [])
    return max(found, key=lambda key: sum(map(len, texts[key])), default=None)


def _is_sentence(text: str) -> bool:
    """Return whether a text has several words, and is not just a person's name or a date."""
    words = text.split()
    return sum(word.isalpha() and word.islower() for word in words) >= max(2, len(words) / 2)


def is_rate(value: object) -> bool:
    """Return whether a value is a finite number above zero."""
    return isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < math.inf


def common_rate(metas: Sequence[Mapping[str, Any]], given: float | None) -> float | None:
    """Return the steps a second that the files state, or else the given rate.

    Returns:
        None if there is neither, or if the files differ.

    Raises:
        UsageError: The given rate is no positive number, or contradicts the files.
    """
    stated = {float(meta[key]) for meta in metas for key in _RATE_NAMES if is_rate(meta.get(key))}
    if given is not None and not is_rate(given):
        raise UsageError(f"fps must be a number above 0, not {given!r}")
    if given is not None and (
        others := [r for r in stated if not math.isclose(r, given, rel_tol=0.05)]
    ):
        raise UsageError(
            f"fps={given} would relabel time, since the data states {max(others):g} fps: leave the "
            "option out, and use resample to change the rate"
        )
    if given is not None or len(stated) != 1:
        return given
    rate = stated.pop()
    return int(rate) if rate.is_integer() else rate
