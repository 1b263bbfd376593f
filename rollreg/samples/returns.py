"""The column of n-step rewards."""

from __future__ import annotations

import numpy as np

from rollreg.columns.base import Column
from rollreg.columns.ranges import Ranges
from rollreg.spec import Array, Rows, Spec
from rollreg.steps.covering import Cover, Covering


class SummedRewards(Covering):
    """At each row that starts a transition, the discounted sum of its next n rewards, as float32.

    Args:
        rewards: The stored rewards.
        stops: For each episode with transitions, the row after that of its last one. Episodes
            have the same rows, or none in common.
        n: The most rewards in a sum. None is taken from beyond an episode's last transition.
        discount: The discount of one step.
        delay: How many rows after a transition's own its reward is stored.
    """

    def __init__(self, rewards: Column, stops: Rows, n: int, discount: float, delay: int) -> None:
        super().__init__(Spec((), np.float32), [rewards])
        self._n, self._discount, self._delay = min(n, len(rewards)), discount, delay
        self._up_to_stops = Ranges(np.diff(np.unique(stops), prepend=0))

    def _runs(self, rows: Rows) -> Cover:
        if self._n == 1:
            return Cover(rows + self._delay, np.ones_like(rows))
        episodes, _ = self._up_to_stops.locate(rows)
        left = self._up_to_stops.bounds.take(episodes + 1) - rows
        return Cover(rows + self._delay, np.minimum(left, self._n))

    def _combine(self, rows: Rows, stored: Array, counts: Rows) -> Array:
        starts = counts.cumsum() - counts
        ahead = np.arange(len(stored)) - starts.repeat(counts)
        weights = self._discount ** np.arange(counts.max(), dtype=np.float64)
        terms = weights.take(ahead) * stored.reshape(-1).astype(np.float64)
        return np.asarray(np.add.reduceat(terms, starts), np.float32)
