"""The column of n-step rewards."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from rollreg.columns.base import Column
from rollreg.columns.ranges import Ranges, rows_of_spans
from rollreg.columns.sinks import Block
from rollreg.spec import Array, Rows, Spec

_PAGE_BITS = 14


class SummedRewards(Column):
    """At each row that starts a transition, the discounted sum of its next n rewards, as float32.

    Sums are computed a page of rows at a time, when one is first read, and are then kept.

    Args:
        rewards: The stored rewards.
        starts: The first row of each episode. Episodes have the same rows or none in common.
        counts: How many transitions each episode has.
        n: The most rewards in a sum. None is taken from beyond an episode's last transition.
        discount: The discount of one step.
        delay: How many rows after a transition's own its reward is stored.
    """

    spec = Spec((), np.float32)

    def __init__(
        self, rewards: Column, starts: Rows, counts: Rows, n: int, discount: float, delay: int
    ) -> None:
        self._rewards, self._n, self._discount, self._delay = rewards, n, discount, delay
        self._starts, firsts = np.unique(starts[counts > 0], return_index=True)
        self._counts = counts[counts > 0][firsts]

    def __len__(self) -> int:
        return len(self._rewards)

    @cached_property
    def _pages(self) -> tuple[Array, Array]:
        """The sums, and which pages have them. Memory is taken only as pages are filled."""
        return np.zeros(len(self), np.float32), np.zeros((len(self) >> _PAGE_BITS) + 1, bool)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_pages"}

    def blocks(self, rows: Rows) -> Iterator[Block]:
        (sums, is_filled), pages = self._pages, rows >> _PAGE_BITS
        for page in np.unique(pages[~is_filled[pages]]).tolist():
            self._fill(sums, page << _PAGE_BITS, (page + 1) << _PAGE_BITS)
            is_filled[page] = True
        yield Block(sums, rows, np.arange(len(rows)))

    def _fill(self, sums: Array, first: int, stop: int) -> None:
        """Compute the sums of the transitions that start in these rows."""
        low, high = self._starts.searchsorted([first, stop], "right")
        episodes = slice(max(low - 1, 0), high)
        starts = np.maximum(self._starts[episodes], first)
        ends = np.minimum(
            self._starts[episodes] + self._counts[episodes], stop + min(self._n, len(self))
        )
        counts = np.maximum(ends - starts, 0)
        rows = rows_of_spans(starts, counts)
        rewards = self._rewards.read(rows + self._delay).reshape(-1).astype(np.float64)
        left = Ranges(counts).bounds[1:].repeat(counts) - np.arange(len(rows))
        totals = np.zeros(len(rows))
        for ahead in range(min(self._n, int(counts.max(initial=0)))):
            reaching = np.flatnonzero(left > ahead)
            totals[reaching] += self._discount**ahead * rewards[reaching + ahead]
        sums[rows[rows < stop]] = totals[rows < stop]
