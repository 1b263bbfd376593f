"""Finding the episodes that share stored steps."""

import numpy as np

from rollreg.columns.ranges import Ranges
from rollreg.spec import Rows
from rollreg.steps.table import EpisodeTable


def stored_starts(table: EpisodeTable) -> Rows:
    """Return a start for each episode, such that those which share steps overlap from there."""
    starts = table.on_one_line()
    if not table.thinned():
        return starts
    # A start and a length cannot say which steps were kept, so linked episodes get one start.
    clusters = find_clusters(starts, table.extents())
    longest = np.zeros(clusters.max() + 1, np.int64)
    np.maximum.at(longest, clusters, table.lengths)
    return Ranges(longest).bounds[clusters]


def find_clusters(starts: Rows, lengths: Rows) -> Rows:
    """Number the runs of episodes that are linked by shared steps, in order of appearance."""
    order = starts.argsort(kind="stable")
    reach = np.maximum.accumulate((starts + lengths)[order])
    labels = np.empty(len(starts), np.int64)
    labels[order] = np.concatenate([[0], np.cumsum(starts[order][1:] >= reach[:-1])])
    _, first_seen = np.unique(labels, return_index=True)
    return first_seen.argsort().argsort()[labels]
