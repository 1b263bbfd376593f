"""The order of a shuffle buffer: episodes are dealt into groups, and shuffled within each."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rollreg.columns.context import ReadContext
from rollreg.columns.decoded.lifetime import Lifetime
from rollreg.columns.ranges import Ranges, group_by
from rollreg.errors import UsageError
from rollreg.kernels.shuffling import shuffled
from rollreg.samples.base import Samples
from rollreg.spec import Array, Rows
from rollreg.support.randomness import derive_keys, permutation


class _Group(NamedTuple):
    order: Array
    lifetime: Lifetime


class GroupedPass:
    """One pass over the samples, in which each rank goes through its own groups in turn.

    The episodes are shuffled and laid end to end. That sequence is cut into an equal part for each
    rank, and each part at episodes' borders into groups. A group is shuffled when it is reached.

    Args:
        samples: What to order.
        size: About how many samples a group has.
        ranks: The number of ranks, which take turns in the order.
        seed: The loader's.
        number: How many passes came before.
    """

    def __init__(self, samples: Samples, size: int, ranks: int, seed: int, number: int) -> None:
        self._seed = derive_keys(derive_keys(seed, "shuffle buffer"), number).item()
        bounds, self._by_episode = _episodes(samples, seed, number)
        episodes = permutation(len(bounds) - 1, self._seed)
        self._firsts, self._dealt = bounds[episodes], Ranges(np.diff(bounds)[episodes])
        self._ranks = ranks
        self._parts = Ranges((self._dealt.total - np.arange(ranks) + ranks - 1) // ranks).bounds
        cuts = [self._cuts(*part, size) for part in pairwise(self._parts.tolist())]
        self._bounds = np.unique(np.concatenate([self._parts, *cuts]))
        self._groups: dict[int, _Group] = {}

    def _cuts(self, start: int, stop: int, size: int) -> Rows:
        """Return the borders of episodes that are nearest to cutting a part into equal groups."""
        count, borders = max(1, round((stop - start) / size)), self._dealt.bounds
        ideal = start + np.arange(1, count) * (stop - start) // count
        nearest = ((borders[:-1] + borders[1:]) / 2).searchsorted(ideal)
        cuts: Rows = borders[nearest].clip(start, stop)
        return cuts

    def take(self, places: Rows) -> Rows:
        """Return the samples at some places of the pass."""
        places = self._parts[places % self._ranks] + places // self._ranks
        numbers = dict(group_by(self._bounds.searchsorted(places, "right") - 1))
        self._groups = {number: g for number, g in self._groups.items() if number in numbers}
        for number, own in numbers.items():
            first, stop = self._bounds[number : number + 2].tolist()
            if number not in self._groups:
                order = shuffled(stop - first, self._seed, number + 1)
                self._groups[number] = _Group(order, Lifetime())
            places[own] = self._groups[number].order[places[own] - first].astype(np.int64) + first
        episodes, steps = self._dealt.locate(places)
        samples: Rows = self._firsts[episodes] + steps
        return samples if self._by_episode is None else self._by_episode[samples]

    def lifetimes(self) -> list[Lifetime]:
        """Return a lifetime for each group that the last `take` was from, the newest last."""
        return [group.lifetime for group in self._groups.values()]


def _episodes(samples: Samples, seed: int, number: int) -> tuple[Rows, Rows | None]:
    """Return the episodes' bounds, and the samples sorted by episode unless they are already."""
    if (bounds := samples.episode_bounds()) is not None:
        return bounds, None
    total = len(samples)
    context = ReadContext(seed=seed, order_seed=seed, passes=np.full(total, number, np.uint64))
    if (numbers := samples.episode_numbers(np.arange(total), context)) is None:
        raise UsageError("shuffle_buffer needs samples that each belong to an episode")
    return Ranges(np.bincount(numbers)).bounds, numbers.argsort(kind="stable")
