"""Arithmetic on consecutive ranges of rows."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from rollreg.spec import Rows


class Ranges:
    """Ranges of the given lengths, laid end to end from 0. Some may be empty."""

    def __init__(self, lengths: ArrayLike) -> None:
        self.bounds: Rows = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
        self.total = int(self.bounds[-1])

    def locate(self, rows: Rows) -> tuple[Rows, Rows]:
        """For each row: the range that holds it, and its position there."""
        owners = self.bounds.searchsorted(rows, "right") - 1
        return owners, rows - self.bounds[owners]

    def partition(self, rows: Rows) -> Iterator[tuple[int, Rows, Rows]]:
        """Yield (range, positions in it, positions in `rows`) for each range that is touched."""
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
