"""Arithmetic on consecutive ranges of rows, such as episodes or the chunks of a file."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from rollreg.kernels.copying import find_ranges, guide_to
from rollreg.spec import Rows

# For fewer rows or ranges, or rows in order, numpy is about as quick and numba need not be loaded.
_ROWS_WORTH_A_KERNEL, _RANGES_WORTH_A_KERNEL = 1024, 4


class Ranges:
    """Ranges of the given lengths, laid end to end from row 0. Some may be empty.

    Attributes:
        bounds: The first row of each range, followed by `total`.
        total: The number of rows in all the ranges.

    Example:
        >>> episodes = rr.columns.Ranges([3, 2])
        >>> [(n, steps.tolist()) for n, steps, _ in episodes.partition(np.array([4, 0, 3]))]
        [(0, [0]), (1, [1, 0])]
    """

    def __init__(self, lengths: ArrayLike) -> None:
        self.bounds: Rows = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
        self.total = int(self.bounds[-1])

    @cached_property
    def guide(self) -> Rows:
        """A lookup table from blocks of rows to ranges, which spares kernels a binary search."""
        return guide_to(self.bounds)

    def locate(self, rows: Rows) -> tuple[Rows, Rows]:
        """Return the range that holds each row, and the row's position in that range."""
        many = len(rows) >= _ROWS_WORTH_A_KERNEL and len(self.bounds) > _RANGES_WORTH_A_KERNEL
        if many and np.count_nonzero(rows[1:64] < rows[:63]) > 8:  # Shuffled, by the first few.
            return find_ranges(self.bounds, self.guide, rows)
        owners = self.bounds.searchsorted(rows, "right") - 1
        return owners, rows - self.bounds[owners]

    def range_of(self, row: int) -> tuple[int, range]:
        """Return the number of the range that holds one row, and all the rows of that range."""
        number = int(self.bounds.searchsorted(row, "right")) - 1
        return number, range(self.bounds.item(number), self.bounds.item(number + 1))

    def partition(self, rows: Rows) -> Iterator[tuple[int, Rows, Rows]]:
        """Yield (range, positions in it, positions in `rows`) for each range that has some rows."""
        owners, inner = self.locate(rows)
        for owner, positions in group_by(owners):
            yield owner, inner[positions], positions


def group_by(keys: Rows) -> Iterator[tuple[int, Rows]]:
    """Yield each distinct key in rising order, with the positions that have it."""
    order = keys.argsort(kind="stable")
    ordered = keys[order]
    cuts = (np.flatnonzero(ordered[1:] != ordered[:-1]) + 1).tolist()
    for start, stop in zip([0, *cuts], [*cuts, len(keys)], strict=True):
        if stop:
            yield int(ordered[start]), order[start:stop]


def rows_of_spans(starts: Rows, lengths: Rows) -> Rows:
    """Return `lengths[i]` consecutive rows from each `starts[i]`, all in one array."""
    ends = lengths.cumsum()
    rows: Rows = (starts - ends + lengths).repeat(lengths)
    rows += np.arange(len(rows))
    return rows
