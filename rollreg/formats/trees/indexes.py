"""Short arrays that say where episodes start, end, or how long they are."""

import re
from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from rollreg.columns.base import Column
from rollreg.errors import DataError
from rollreg.formats.trees.tree import EPISODE_WORD, Tree, words_of
from rollreg.spec import Array, Rows

_KINDS = {
    "starts": "starts?|begins?|first",
    "ends": "ends?|stops?|last",
    "lengths": "lengths?|lens?|sizes?",
    "offsets": "offsets?|bounds|boundary|boundaries|splits?|cuts?|ptr|indptr",
}
_POSITIONS = "index|indexes|indices|idxs?|inds?"
_FILLERS = f"{_POSITIONS}|ids?|meta|data|all|per|cum|cumulative|steps?"


@lru_cache(maxsize=4096)
def index_kind(path: str) -> str | None:
    """Return which of `_KINDS` a path names, if it is about episodes and nothing else."""
    words = words_of(path)
    kinds = [k for k, pattern in _KINDS.items() if any(re.fullmatch(pattern, w) for w in words)]
    if not kinds and is_about_episodes(path) and re.fullmatch(_POSITIONS, words[-1]):
        kinds = ["offsets"]
    known = re.compile("|".join([*_KINDS.values(), _FILLERS, f"({EPISODE_WORD})s?"]))
    return kinds[0] if kinds and all(map(known.fullmatch, words)) else None


def is_about_episodes(path: str) -> bool:
    """Return whether a path has a word for episodes in it."""
    return any(re.fullmatch(f"({EPISODE_WORD})s?", word) for word in words_of(path))


def find_indexes(tree: Tree, steps: int, chosen: str | None) -> dict[str, Rows]:
    """Return the bounds of the episodes, by each array that is named as an index or is `chosen`.

    Raises:
        DataError: An index does not fit the steps, or two disagree.
    """
    found = {}
    for path, array in tree.arrays.items():
        if path != chosen and (len(array) < 2 or not index_kind(path)):
            continue
        if len(array) == steps and steps > 1:
            continue  # It has flags, or repeats a number through each episode.
        values, kind = _whole_numbers(array, steps), index_kind(path)
        if kind is None and re.fullmatch(_POSITIONS, path):
            kind = "offsets"
        if path != chosen and kind == "offsets" and _counts_episodes(values):
            continue
        if (
            values is not None
            and (bounds := _bounds(values, kind, steps, path == chosen)) is not None
        ):
            found[path] = bounds
        elif path == chosen or (is_about_episodes(path) and kind != "offsets"):
            problem = f"expected the {kind or 'bounds'} of episodes that have {steps} steps in all"
            raise DataError(f"{problem}, found {len(array)} of {array.spec}", tree.file, field=path)
    _require_agreement(tree, found)
    return found


def find_possible_index(tree: Tree, steps: int) -> tuple[str, Rows] | None:
    """Return an array of any name that adds up to the steps or ends at them, and its bounds."""
    for path, array in tree.arrays.items():
        if 1 < len(array) <= steps / 2 and array.spec.dtype.kind in "iu" and not array.spec.shape:
            values = _whole_numbers(array, steps)
            if values is not None and (bounds := _bounds(values, None, steps, False)) is not None:
                return (path, bounds) if len(bounds) > 2 else None
    return None


def _counts_episodes(values: Rows | None) -> bool:
    """Return whether these are just the episodes' numbers, as `episode_index` may hold."""
    return values is not None and values.ndim == 1 and bool((np.diff(values) == 1).all())


def _whole_numbers(array: Column, steps: int) -> Rows | None:
    """Read an array that has one or two row numbers in each row, or return None for any other."""
    if array.spec.dtype.kind not in "iuf" or array.spec.shape not in ((), (1,), (2,)):
        return None
    values = array.read(np.arange(len(array)))
    if not ((values >= 0) & (values <= steps) & (values == values.round())).all():
        return None
    return values.astype(np.int64) if array.spec.shape == (2,) else values.astype(np.int64).ravel()


def _bounds(values: Rows, kind: str | None, steps: int, is_chosen: bool) -> Rows | None:
    """Return the first row of each episode followed by `steps`, or None if the values misfit."""
    if values.ndim == 2:  # Pairs of a first row, and a last row or the one after it.
        gaps = np.append(values[1:, 0], steps) - values[:, 1]
        if set(gaps.tolist()) not in ({0}, {1}):
            return None
        values, kind = values[:, 0], "starts"
    first, last = (values[0], values[-1]) if len(values) else (None, None)
    readings: list[Array] = []
    if kind in ("lengths", None):
        readings.append(np.append(0, values.cumsum()))
    if last == steps and (kind != "starts" or first == 0):
        readings.append(values if first == 0 else np.append(0, values))
    if first == 0 and (kind in ("starts", "offsets") or (is_chosen and not kind)):
        readings.append(np.append(values, steps))
    if kind == "ends":
        readings.append(np.append(0, values + 1))
    if is_chosen and kind in ("offsets", None):  # The argument of `np.split`.
        readings.insert(0 if first and last != steps else len(readings), np.r_[0, values, steps])
    return next((b for b in readings if b[-1] == steps and (np.diff(b) >= 0).all()), None)


def _require_agreement(tree: Tree, indexes: Mapping[str, Rows]) -> None:
    if len({bounds.tobytes() for bounds in indexes.values()}) > 1:
        raise DataError(f"{' and '.join(indexes)} disagree on where episodes end", tree.file)
