"""Dividing episodes in two, so that no stored step is on both sides."""

import numpy as np

from rollreg.dataset.order import permutation
from rollreg.dataset.table import EpisodeTable
from rollreg.errors import UsageError
from rollreg.spec import Rows
from rollreg.support.names import unknown_name


def split_table(
    table: EpisodeTable, fraction: float, by: str, seed: int | None
) -> tuple[EpisodeTable, EpisodeTable]:
    """The two sides of `Dataset.split`. A `seed` shuffles. Each side keeps the table's order."""
    if by not in ("episode", "step"):
        raise unknown_name("way to split", by, ("episode", "step"))
    if not 0 <= fraction <= 1:
        raise UsageError(f"fraction must be from 0 to 1, not {fraction}")
    if not len(table):
        return table, table
    starts = table.on_one_line()
    clusters = _clusters(starts, table.lengths)
    if seed is not None:
        clusters = permutation(int(clusters.max()) + 1, seed)[clusters]
    if by == "step":
        table.require_readable(range(len(table)))
        return _cut(table, starts, clusters, fraction)
    first = clusters < _clusters_to_take(np.bincount(clusters), fraction)
    return table.pick(np.flatnonzero(first)), table.pick(np.flatnonzero(~first))


def _clusters(starts: Rows, lengths: Rows) -> Rows:
    """Number the runs of episodes that are linked by shared steps, in order of appearance."""
    order = starts.argsort(kind="stable")
    reach = np.maximum.accumulate((starts + lengths)[order])
    labels = np.empty(len(starts), np.int64)
    labels[order] = np.concatenate([[0], np.cumsum(starts[order][1:] >= reach[:-1])])
    _, first_seen = np.unique(labels, return_index=True)
    return first_seen.argsort().argsort()[labels]


def _clusters_to_take(sizes: Rows, fraction: float) -> int:
    """The number that comes nearest to the fraction, and leaves neither side empty by accident."""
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
    np.maximum.at(high, clusters, starts + table.lengths)
    ends = np.cumsum(high - low)
    on_line = starts + (ends - high)[clusters]
    kept = np.clip(round(fraction * int(ends[-1])) - on_line, 0, table.lengths)
    before, after = table.trim(np.zeros_like(kept), kept), table.trim(kept, table.lengths)
    return before.pick(np.flatnonzero(before.lengths)), after.pick(np.flatnonzero(after.lengths))
