"""Which samples come when. An order is arithmetic on the seed, the epoch and the position."""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rollreg.columns.decoded.lifetime import Lifetime
from rollreg.errors import UsageError
from rollreg.kernels.shuffling import shuffled
from rollreg.loading.grouping import GroupedPass
from rollreg.samples.base import Samples
from rollreg.spec import Array, Rows
from rollreg.support.randomness import Keys, derive_keys, uniform

_PASS_LIMIT = 1 << 64


class Picked(NamedTuple):
    """The samples at some positions of an epoch.

    Attributes:
        indices: The samples.
        passes: For each, how many whole passes came before it.
        groups: With a shuffle buffer, the lifetimes of their groups, the newest last.
    """

    indices: Rows
    passes: Keys
    groups: tuple[Lifetime, ...] = ()


class EpochOrder(ABC):
    """The order of one epoch, over all ranks. It is asked for rising positions, on one thread."""

    @abstractmethod
    def at(self, positions: Rows) -> Picked:
        """Return the samples at these positions."""


class Shuffles:
    """Makes the order of each pass, and keeps the latest, since an epoch may end within a pass.

    Args:
        samples: What to shuffle.
        buffer: The size of the shuffle buffer, if there is one.
    """

    def __init__(self, samples: Samples, buffer: int | None) -> None:
        self._samples, self._buffer = samples, buffer
        self._latest: dict[tuple[int, int, int], Array | GroupedPass] = {}

    def of(self, seed: int, number: int, ranks: int) -> Array | GroupedPass:
        """Return the order of the pass that has this number."""
        key = seed, number, ranks if self._buffer else 1
        if (order := self._latest.get(key)) is None:
            self._latest = {}  # Free the old order before making the next.
            if self._buffer:
                order = GroupedPass(self._samples, self._buffer, ranks, seed, number)
            else:
                order = shuffled(len(self._samples), seed, number)
            self._latest = {key: order}
        return order

    def __reduce__(self) -> tuple[Any, ...]:
        return Shuffles, (self._samples, self._buffer)


class Passes(EpochOrder):
    """One pass over all the samples after another.

    Args:
        total: The number of samples.
        start: How many samples the earlier epochs have taken from these passes.
        shuffle: Returns the order of a pass, given its number. None keeps the samples in order.
    """

    def __init__(
        self, total: int, start: int, shuffle: Callable[[int], Array | GroupedPass] | None
    ) -> None:
        self._total, self._shuffle = max(total, 1), shuffle
        self._first_pass, self._offset = divmod(start, self._total)

    def at(self, positions: Rows) -> Picked:
        places, indices = positions + self._offset, np.empty(len(positions), np.int64)
        passes, groups = np.empty(len(positions), np.uint64), list[Lifetime]()
        start = 0
        while start < len(places):
            later = int(places[start]) // self._total
            stop = int(places.searchsorted((later + 1) * self._total))
            number = (self._first_pass + later) % _PASS_LIMIT
            own = places[start:stop] - later * self._total
            indices[start:stop] = self._in_pass(number, own, groups)
            passes[start:stop], start = number, stop
        return Picked(indices, passes, tuple(groups))

    def _in_pass(self, number: int, places: Rows, groups: list[Lifetime]) -> Rows:
        if self._shuffle is None:
            return places
        order = self._shuffle(number)
        indices: Rows = order.take(places)
        groups += order.lifetimes() if isinstance(order, GroupedPass) else ()
        return indices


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

    def at(self, positions: Rows) -> Picked:
        indices = self._weights.cumulative.searchsorted(uniform(self._key, positions), "right")
        return Picked(indices, np.zeros(len(positions), np.uint64))
