"""Dividing episodes in two, so that no stored step is on both sides."""

import numpy as np

from rollreg.columns.ranges import Ranges, rows_of_spans
from rollreg.errors import UsageError
from rollreg.spec import Rows
from rollreg.steps.table import EpisodeTable
from rollreg.support.names import unknown_name
from rollreg.support.randomness import permutation
from rollreg.support.values import real_number


def split_table(
    table: EpisodeTable, fraction: float, by: str, seed: int | None
) -> tuple[EpisodeTable, EpisodeTable]:
    """Return the two sides of `Dataset.split`, each in the table's order. A `seed` shuffles."""
    if by not in ("episode", "step"):
        raise unknown_name("way to split", by, ("episode", "step"))
    fraction = real_number("fraction", fraction, 0, 1)
    if not len(table):
        return table, table
    starts = table.on_one_line()
    clusters = _clusters(starts, table.extents())
    if seed is not None:
        clusters = permutation(int(clusters.max()) + 1, seed)[clusters]
    if by == "step":
        table.require_readable(range(len(table)))
        return _cut(table, starts, clusters, fraction)
    first = clusters < _clusters_to_take(np.bincount(clusters), fraction)
    return table.pick(np.flatnonzero(first)), table.pick(np.flatnonzero(~first))


def stored_starts(table: EpisodeTable) -> Rows:
    """Return a start for each episode, such that those which share steps overlap from there."""
    starts = table.on_one_line()
    if not table.thinned():
        return starts
    # A start and a length cannot say which steps were kept, so linked episodes get one start.
    clusters = _clusters(starts, table.extents())
    longest = np.zeros(clusters.max() + 1, np.int64)
    np.maximum.at(longest, clusters, table.lengths)
    return Ranges(longest).bounds[clusters]


def _clusters(starts: Rows, lengths: Rows) -> Rows:
    """Number the runs of episodes that are linked by shared steps, in order of appearance."""
    order = starts.argsort(kind="stable")
    reach = np.maximum.accumulate((starts + lengths)[order])
    labels = np.empty(len(starts), np.int64)
    labels[order] = np.concatenate([[0], np.cumsum(starts[order][1:] >= reach[:-1])])
    _, first_seen = np.unique(labels, return_index=True)
    return first_seen.argsort().argsort()[labels]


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
