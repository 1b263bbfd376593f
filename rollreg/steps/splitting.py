"""Dividing episodes in two, so that no stored step is on both sides."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from rollreg.columns.context import ReadContext
from rollreg.columns.ranges import Ranges, rows_of_spans
from rollreg.errors import UsageError
from rollreg.spec import Array, Rows
from rollreg.steps.ends import with_marked_borders
from rollreg.steps.episodes import Episode
from rollreg.steps.overlaps import find_clusters
from rollreg.steps.table import EpisodeTable
from rollreg.steps.view import StepView
from rollreg.support.digest import digest
from rollreg.support.names import unknown_name
from rollreg.support.randomness import derive_keys, permutation, uniform


def split(
    view: StepView,
    fraction: float,
    by: str | Callable[[Episode], object],
    shuffle: bool,
    seed: int,
    context: ReadContext,
) -> tuple[StepView, StepView]:
    """Return the two sides of `Dataset.split`."""
    table = view.table
    if not callable(by) and by not in ("episode", "step", "id"):
        raise unknown_name("way to split", by, ("episode", "step", "id"))
    if not len(table):
        return view, view
    if callable(by):
        keys = [by(Episode(view, position, context)) for position in range(len(table))]
        sides = _split_by_keys(table, keys, fraction, seed, fill_both=True)
    elif by == "id":
        sides = _split_by_keys(table, table.ids.tolist(), fraction, seed, fill_both=False)
    else:
        sides = _split_in_order(table, fraction, cut=by == "step", seed=seed if shuffle else None)
    first, second = (replace(view, table=side) for side in sides)
    if by == "step":
        return with_marked_borders(first), with_marked_borders(second)
    return first, second


def _split_in_order(
    table: EpisodeTable, fraction: float, *, cut: bool, seed: int | None
) -> tuple[EpisodeTable, EpisodeTable]:
    """Return two sides, each in the table's order.

    Args:
        table: The episodes, of which there is at least one.
        fraction: The share of the first side.
        cut: Meet that share exactly, by cutting the episodes at the border.
        seed: Shuffles the episodes first.
    """
    starts = table.on_one_line()
    clusters = find_clusters(starts, table.extents())
    if seed is not None:
        clusters = permutation(int(clusters.max()) + 1, seed)[clusters]
    if cut:
        table.require_readable(range(len(table)))
        return _cut(table, starts, clusters, fraction)
    return _sides(table, clusters < _clusters_to_take(np.bincount(clusters), fraction))


def _split_by_keys(
    table: EpisodeTable, keys: Sequence[object], fraction: float, seed: int, *, fill_both: bool
) -> tuple[EpisodeTable, EpisodeTable]:
    """Return two sides, on which each episode lands by a hash of its key and the seed.

    Episodes that share a key or any steps form a group, which goes by its first episode's key.
    With `fill_both`, a side that would be empty gets the group that came nearest to it.
    """
    hashes = np.array([int(digest(key)[:15], 16) for key in keys], np.int64)
    clusters = find_clusters(table.on_one_line(), table.extents())
    leaders = _first_of_linked([clusters, np.unique(hashes, return_inverse=True)[1]])
    draws = uniform(derive_keys(seed, hashes[leaders]), "split")
    first = draws < fraction
    if fill_both and 0 < fraction < 1 and first.all() == first.any():
        if not leaders.any():
            raise UsageError("cannot split: all the episodes have one key, or share steps")
        first = draws < draws.max() if first.all() else draws == draws.min()
    return _sides(table, first)


def _first_of_linked(groupings: Sequence[Rows]) -> Rows:
    """Return, for each episode, the first one that any chain of these groups links it to."""
    leaders, previous = np.arange(len(groupings[0])), None
    while previous is None or (leaders != previous).any():
        previous = leaders
        for groups in groupings:
            lowest = np.full(len(leaders), len(leaders))
            np.minimum.at(lowest, groups, leaders)
            leaders = leaders[lowest[groups]]
    return leaders


def _sides(table: EpisodeTable, is_first: Array) -> tuple[EpisodeTable, EpisodeTable]:
    return table.pick(np.flatnonzero(is_first)), table.pick(np.flatnonzero(~is_first))


def _clusters_to_take(sizes: Rows, fraction: float) -> int:
    """Return how many clusters come nearest to the fraction, and leave neither side empty."""
    if fraction in (0, 1):
        return int(fraction * len(sizes))
    if len(sizes) < 2:
        raise UsageError(
            "cannot split by episode: there is only one, or they all share steps. Pass by='step'"
        )
    return int(np.abs(sizes.cumsum()[:-1] - fraction * sizes.sum()).argmin()) + 1


def _cut(
    table: EpisodeTable, starts: Rows, clusters: Rows, fraction: float
) -> tuple[EpisodeTable, EpisodeTable]:
    """Lay the clusters end to end, and cut that line once."""
    low = np.full(clusters.max() + 1, starts.max())
    high = np.zeros_like(low)
    np.minimum.at(low, clusters, starts)
    np.maximum.at(high, clusters, starts + table.extents())
    ends = np.cumsum(high - low)
    on_line = starts + (ends - high)[clusters]
    if table.thinned():
        kept = _steps_before_cut(table, on_line, fraction)
    else:
        kept = np.clip(round(fraction * int(ends[-1])) - on_line, 0, table.lengths)
    before, after = table.trim(np.zeros_like(kept), kept), table.trim(kept, table.lengths)
    return before.pick(np.flatnonzero(before.lengths)), after.pick(np.flatnonzero(after.lengths))


def _steps_before_cut(table: EpisodeTable, on_line: Rows, fraction: float) -> Rows:
    """Return how many steps of each episode lie before the cut, where the line has gaps."""
    places, bounds = rows_of_spans(on_line, table.lengths), Ranges(table.lengths).bounds
    for i in table.thinned():
        places[bounds[i] : bounds[i + 1]] = on_line[i] + table.kept_steps[i]
    distinct = np.unique(places)
    cut = np.append(distinct, distinct[-1] + 1)[round(fraction * len(distinct))]
    return np.diff(Ranges(places < cut).bounds[bounds])
