"""Cutting arrays that hold episodes end to end."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise

import numpy as np

from rollreg.columns.base import Column
from rollreg.errors import DataError
from rollreg.formats.trees.indexes import (
    find_indexes,
    find_possible_index,
    index_kind,
    is_about_episodes,
)
from rollreg.formats.trees.tree import Tree
from rollreg.roles.vocabulary import ENDS, is_scalar, twin_of
from rollreg.spec import Array, Rows

_EPISODE_NUMBERS = re.compile(
    r"(.*/)?(episode|ep|trajectory|traj|demo|rollout)s?_?(ids?|idxs?|index|indices|num|number)?"
)
_STEP_NUMBERS = re.compile(r"(time_?step|step|frame)s?(_(ids?|idx|index|count))?")
_FLAGS = (*ENDS, "last")
_BYTES_COMPARED_AT_ONCE = 1 << 24


@dataclass(frozen=True)
class Cuts:
    """Where the episodes of one tree start. Each array of bounds ends with the number of steps.

    Attributes:
        bounds: The first row of each episode.
        stored_bounds: Those of the episodes as they were saved, before cutting at flags within
            them. Arrays with a row for each episode go by these.
        indexes: The arrays that hold only these bounds, and so are no fields.
        ids: Each stored episode's number, if a column has them.
        is_finished: Whether the last episode has its end, if only flags mark the ends.
        marks: The roles of the flags that were looked at.
    """

    bounds: Rows
    stored_bounds: Rows
    indexes: frozenset[str] = frozenset()
    ids: list[str] | None = None
    is_finished: bool | None = None
    marks: frozenset[str] = frozenset()

    @classmethod
    def none(cls, steps: int) -> "Cuts":
        """Return the cuts of a tree that is one episode."""
        return cls(bounds := np.array([0, steps]), bounds)

    @property
    def may_hide_timeouts(self) -> bool:
        """Whether only terminals mark the ends, so that a time limit would have left no trace."""
        return self.is_finished is not None and self.marks == {"terminal"}


def find_cuts(
    tree: Tree, steps: int, roles: Mapping[str, str | None], chosen: str | None, *, guess: bool
) -> Cuts:
    """Find the episodes by an index, a column of their numbers, and flags.

    Args:
        tree: The arrays.
        steps: How many steps they have in all.
        roles: The role of each array.
        chosen: The array that is known to mark the episodes. If it has flags, each ends an episode.
            Otherwise a run of raised flags ends just one, as a flag may stay up after a success.
        guess: Whether to take an array of any name for the index, if its numbers fit.

    Raises:
        DataError: The marks do not fit the steps.
    """
    if chosen is not None and chosen not in tree.arrays:
        raise DataError("expected this array, which marks the episodes", tree.file, field=chosen)
    unless_flag = None if roles.get(chosen or "") in _FLAGS else chosen
    indexes, numbers = find_indexes(tree, steps, unless_flag), _numbers(tree, steps, unless_flag)
    scalars = {n: a for n, a in tree.arrays.items() if len(a) == steps and is_scalar(a.spec)}
    if chosen is not None and chosen not in (*scalars, *indexes, *numbers):
        problem = f"expected a flag for each of {steps} steps, found {len(tree.arrays[chosen])}"
        raise DataError(f"{problem} of {tree.arrays[chosen].spec}", tree.file, field=chosen)
    ended, starts, marks = _flags(scalars, roles, chosen, steps)
    if chosen is None:
        ended[:-1] &= ~ended[1:]
    flagged = np.union1d(np.flatnonzero(ended) + 1, starts)
    stored, ids = next(iter(indexes.values()), None), None
    if stored is None and numbers:
        stored, ids = _bounds_of_numbers(tree, numbers[0])
    if stored is None and guess and not _inner(flagged, steps).size:
        indexes = dict(filter(None, [find_possible_index(tree, steps)]))
        stored = next(iter(indexes.values()), None)
    if stored is None:
        bounds = np.r_[0, _inner(flagged, steps), steps]
        has_only_ends = marks and marks.isdisjoint({"first", "counter"})
        is_finished = bool(ended[-1:].all()) if has_only_ends else None
        return Cuts(bounds, bounds, is_finished=is_finished, marks=marks)
    bounds = np.sort(np.append(stored, np.setdiff1d(_inner(flagged, steps), stored)))
    return Cuts(bounds, stored, frozenset(indexes), ids, None, marks)


def _inner(rows: Rows, steps: int) -> Rows:
    return rows[(rows > 0) & (rows < steps)].astype(np.int64)


def _read(array: Column) -> Array:
    return array.read(np.arange(len(array))).reshape(-1)


@lru_cache(maxsize=4096)
def _mark_by_name(path: str) -> str | None:
    """Return what an array without a role marks, if it has a number for each step."""
    if _STEP_NUMBERS.fullmatch(path.lower()):
        return "counter"
    kind = index_kind(path) if is_about_episodes(path) else None
    return {"starts": "first", "ends": "last"}.get(kind or "")


def _flags(
    scalars: Mapping[str, Column], roles: Mapping[str, str | None], chosen: str | None, steps: int
) -> tuple[Array, Rows, frozenset[str]]:
    """Return whether each step is an end, the rows that are starts, and the roles that say so."""
    ended, starts, marks = np.zeros(steps, bool), np.zeros(steps, bool), set()
    has_ends = any(roles.get(path) in ENDS for path in scalars)
    for path, array in scalars.items():
        role = roles.get(path) if roles.get(path) in (*_FLAGS, "first", "discount") else None
        mark = role or _mark_by_name(path) or ("done" if path == chosen else None)
        if mark is None or (mark == "discount" and has_ends):
            continue
        values = _read(array)
        if mark == "counter":
            if values.dtype.kind not in "iu":
                continue
            starts[1:] |= (values[1:] < values[:-1]) & (values[1:] <= 1)
        elif not role and not np.isin(values, (0, 1)).all():
            continue
        elif mark == "first":
            starts |= values != 0
        else:
            ended |= values == 0 if mark == "discount" else values != 0
        marks.add(mark)
    return ended, np.flatnonzero(starts), frozenset(marks)


def _numbers(tree: Tree, steps: int, chosen: str | None) -> list[str]:
    """Return the columns that have each step's episode, as a number or a name."""
    return [
        path
        for path, array in tree.arrays.items()
        if len(array) == steps > 0 and array.spec.shape in ((), (1,))
        if (path == chosen or _EPISODE_NUMBERS.fullmatch(path.lower()))
        and _has_labels(_read(array), is_named=bool(_EPISODE_NUMBERS.fullmatch(path.lower())))
    ]


def _has_labels(values: Array, *, is_named: bool) -> bool:
    if values.dtype.hasobject:
        return True
    is_whole = values.dtype.kind in "iu" or (values.dtype.kind == "f" and not (values % 1).any())
    return is_whole and (is_named or not np.isin(values, (0, 1)).all())


def _bounds_of_numbers(tree: Tree, path: str) -> tuple[Rows, list[str] | None]:
    values = _read(tree.arrays[path])
    starts = np.append(0, np.flatnonzero(values[1:] != values[:-1]) + 1)
    labels = values[starts].tolist()
    ids = [label if isinstance(label, str) else str(int(label)) for label in labels]
    if len(set(ids)) < len(ids):
        problem = "the steps of different episodes are interleaved: sort them by this array first"
        raise DataError(problem, tree.file, field=path)
    return np.append(starts, len(values)), ids


def with_timeouts(
    cuts: Cuts, arrays: Mapping[str, Column], roles: Mapping[str, str | None], limit: int | None
) -> Cuts:
    """Add the ends that no flag marks: where the next observation jumps, and at the time limit."""
    if cuts.indexes or cuts.ids or not cuts.marks.isdisjoint({"timeout", "first", "last"}):
        return cuts
    steps, bounds, marks, is_finished = (
        int(cuts.bounds[-1]),
        cuts.bounds,
        cuts.marks,
        cuts.is_finished,
    )
    twins = [
        (arrays[twin], array)
        for path, array in arrays.items()
        if (twin := twin_of(roles.get(path))) in arrays and twin and array.spec.kind == "array"
        if len(array) == len(arrays[twin]) == steps and array.spec.shape == arrays[twin].spec.shape
    ]
    if twins and is_finished is not None:
        jumps = _jumps(*max(twins, key=lambda pair: pair[0].spec.nbytes))
        # If most steps jump, the two were measured separately, and say nothing about resets.
        if len(np.setdiff1d(jumps, bounds)) <= steps / 2:
            bounds, marks = np.union1d(bounds, jumps), marks | {"timeout"}
    if limit is not None:
        limit = min(limit, steps + 1)
        is_finished = bool(is_finished) or (steps - int(bounds[-2])) % limit == 0
        starts = [np.arange(start, stop, limit) for start, stop in pairwise(bounds.tolist())]
        bounds, marks = np.concatenate([*starts, [steps]]), marks | {"timeout"}
    return replace(cuts, bounds=bounds, stored_bounds=bounds, marks=marks, is_finished=is_finished)


def _jumps(observations: Column, following: Column) -> Rows:
    """Return the rows whose observation is not the next observation of the row before."""
    size = max(1, _BYTES_COMPARED_AT_ONCE // max(observations.spec.nbytes, 1))
    jumps = [np.empty(0, np.int64)]
    for start in range(1, len(observations), size):
        rows = np.arange(start, min(start + size, len(observations)))
        # One of the two may have been saved with less precision.
        now, promised = (
            a.astype(np.float32) for a in (observations.read(rows), following.read(rows - 1))
        )
        differs = (now != promised) & ~(np.isnan(now) & np.isnan(promised))
        jumps.append(rows[differs.reshape(len(rows), -1).any(1)])
    return np.concatenate(jumps)
