"""The circumstances of one read, which are handed down to every layer as an argument."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from rollreg.columns.cache import PROCESS_CACHE, MemoryCache
from rollreg.columns.decoded.usage import CacheUse
from rollreg.columns.sinks import is_run
from rollreg.spec import Array, Rows
from rollreg.support.randomness import Keys, derive_keys, fresh_seed
from rollreg.support.threads import usable_cpus

Allocate: TypeAlias = Callable[[tuple[int, ...], np.dtype[Any]], Array]


@dataclass(frozen=True, eq=False)
class ReadContext:
    """What a read needs to know besides which rows it is for.

    Attributes:
        seed: Decides every random draw, with `epoch` and `positions`. None draws afresh.
        epoch: The loader's epoch.
        positions: Each sample's position in the epoch. By default, its position in this read.
        passes: For each sample, how many whole passes over the dataset came before its own.
            By default, none did.
        order_seed: Decides which samples of its parts a pass over a mixture has.
        cpus: How many threads the read may use. By default, one for each CPU. A read on a worker
            thread gets 1, since the other workers use the other CPUs.
        allocate: Makes the arrays of a batch, as `np.empty` does.
        cache: Keeps indexes and chunks in memory for later reads.
        decoded: How the read uses the decoded cache on disk. By default it does not.
        reads_overlap: Whether the next read is likely to want some of this one's steps again.
    """

    seed: int | None = None
    epoch: int = 0
    positions: Rows | None = None
    passes: Keys | None = None
    order_seed: int = 0
    cpus: int | None = None
    allocate: Allocate = np.empty
    cache: MemoryCache = PROCESS_CACHE
    decoded: CacheUse | None = None
    reads_overlap: bool = False

    def threads(self) -> int:
        """Return how many threads the read may use."""
        return self.cpus or usable_cpus()

    def sample_keys(self, count: int) -> Keys:
        """Return the key from which each of the read's `count` samples makes its random draws."""
        epoch_key = derive_keys(fresh_seed() if self.seed is None else self.seed, self.epoch)
        return derive_keys(
            epoch_key, np.arange(count) if self.positions is None else self.positions
        )

    def for_indices(self, indices: Rows) -> ReadContext:
        """Return the context for a read by index. Unless that is in order, it uses the cache."""
        in_order = len(indices) > 1 and is_run(indices, indices[-1] + 1)
        return self if in_order else replace(self, decoded=CacheUse())

    def for_samples(self, chosen: Rows) -> ReadContext:
        """Return the context for reading only the samples at the places `chosen` in this read."""
        return replace(
            self,
            positions=chosen if self.positions is None else self.positions.take(chosen),
            passes=None if self.passes is None else self.passes.take(chosen),
        )


ONE_THREAD = ReadContext(cpus=1)
"""The context of a column that is read directly."""
