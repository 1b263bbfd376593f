"""Which samples come when. An order is arithmetic on the seed, the epoch and the position."""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rollreg.errors import UsageError
from rollreg.kernels.shuffling import shuffled
from rollreg.spec import Rows
from rollreg.support.randomness import Keys, derive_keys, uniform

_PASS_LIMIT = 1 << 64


class EpochOrder(ABC):
    """The order of one epoch, over all ranks. It is asked for rising positions, on one thread."""

    @abstractmethod
    def at(self, positions: Rows) -> tuple[Rows, Keys]:
        """Return the sample at each position, and how many whole passes came before it."""


class Passes(EpochOrder):
    """One pass over all the samples after another, each in order or shuffled anew.

    Args:
        total: The number of samples.
        seed: Decides the shuffles. None keeps the samples in order.
        start: How many samples the earlier epochs have taken from these passes.
    """

    def __init__(self, total: int, seed: int | None, start: int) -> None:
        self._total, self._seed = max(total, 1), seed
        self._first_pass, self._offset = divmod(start, self._total)
        self._shuffled_pass, self._shuffle = -1, np.empty(0, np.int64)

    def at(self, positions: Rows) -> tuple[Rows, Keys]:
        places, indices = positions + self._offset, np.empty(len(positions), np.int64)
        passes = np.empty(len(positions), np.uint64)
        start = 0
        while start < len(places):
            later = int(places[start]) // self._total
            stop = int(places.searchsorted((later + 1) * self._total))
            number = (self._first_pass + later) % _PASS_LIMIT
            indices[start:stop] = self._in_pass(number, places[start:stop] - later * self._total)
            passes[start:stop], start = number, stop
        return indices, passes

    def _in_pass(self, number: int, places: Rows) -> Rows:
        if self._seed is None:
            return places
        if self._shuffled_pass != number:
            self._shuffle = self._shuffle[:0].copy()  # Free the old order before making the next.
            self._shuffle = shuffled(self._total, self._seed, number)
            self._shuffled_pass = number
        return self._shuffle.take(places)


class Weights:
    """How likely each sample is to be drawn.

    Raises:
        UsageError: There is not one finite weight of at least 0 for each sample, or all are 0.
    """

    def __init__(self, weights: ArrayLike, total: int) -> None:
        try:
            values = np.asarray(weights, np.float64)
        except (TypeError, ValueError) as error:
            raise UsageError(f"weights must be numbers, one for each sample: {error}") from error
        if values.shape != (total,):
            raise UsageError(
                f"weights needs one number for each of {total} samples, not {values.shape}"
            )
        if len(wrong := np.flatnonzero(~(values >= 0) | np.isinf(values))):
            found = f"weights[{wrong[0]}] is {values[wrong[0]]}"
            raise UsageError(f"weights must be finite and at least 0, but {found}")
        if not values.any():
            raise UsageError("weights must not all be 0")
        self.cumulative = np.cumsum(values / values.max())
        self.cumulative /= self.cumulative[-1]

    def key(self) -> str:
        """Return a hash by which a saved state recognises these weights."""
        return hashlib.sha256(self.cumulative.tobytes()).hexdigest()[:32]


class WeightedDraws(EpochOrder):
    """Draws with replacement, each decided by its position alone."""

    def __init__(self, weights: Weights, seed: int, epoch: int) -> None:
        self._weights = weights
        self._key: Any = derive_keys(derive_keys(seed, "weighted draws"), epoch)

    def at(self, positions: Rows) -> tuple[Rows, Keys]:
        indices = self._weights.cumulative.searchsorted(uniform(self._key, positions), "right")
        return indices, np.zeros(len(positions), np.uint64)
