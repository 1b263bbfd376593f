"""Which rank of a distributed job a loader serves."""

from __future__ import annotations

import os
import sys
import warnings
from typing import Any, NamedTuple

import numpy as np

from rollreg.errors import RollregWarning, UsageError
from rollreg.support.values import whole_number


class Shard(NamedTuple):
    """A rank, counted from 0, and the number of ranks."""

    rank: int
    ranks: int


class Sharding:
    """What the argument `shard` of `Dataset.batches` stands for in this process."""

    def __init__(self, shard: Any) -> None:
        self.is_automatic = isinstance(shard, str) and shard == "auto"
        self._fixed = None if self.is_automatic else _checked((0, 1) if shard is None else shard)
        self._may_warn = self.is_automatic or shard is None
        self._found: tuple[int, Shard] | None = None  # With the process that it was found in.

    def shard(self) -> Shard:
        """Return the shard. Until a job is found, each call looks again: it may start later."""
        if self._fixed:
            return self._fixed
        if self._found is None or self._found[0] != os.getpid():
            if (shard := _from_torch() or _from_environment()) is None:
                return Shard(0, 1)
            self._found = os.getpid(), shard
        return self._found[1]

    def warn_if_ranks_repeat(self) -> None:
        """Warn once if this is one of several ranks that would all get the same batches."""
        if not self._may_warn or self.shard().ranks > 1:
            return
        if (job := _from_torch()) and job.ranks > 1:
            cause = f"torch.distributed has {job.ranks} ranks, but this loader has no shard"
            advice = 'Pass shard="auto" to batches, or shard=(0, 1) if that is what you want'
        elif self.is_automatic and os.environ.get("WORLD_SIZE", "1") != "1" and not job:
            cause = "WORLD_SIZE is set, but RANK is not, and torch.distributed has not started"
            advice = "Start it before the first batch, or pass shard=(rank, ranks)"
        else:
            return
        self._may_warn = False
        message = f"{cause}, so every rank gets the same batches. {advice}"
        warnings.warn(message, RollregWarning, stacklevel=4)


def _checked(shard: Any) -> Shard:
    numbers = [] if isinstance(shard, str) else np.ravel(shard).tolist()
    numbers = [whole_number("shard", number) for number in numbers]
    if len(numbers) != 2 or numbers[0] >= numbers[1]:
        raise UsageError(
            f'shard is (rank, number of ranks), counting from 0, or "auto", not {shard!r}'
        )
    return Shard(*numbers)


def _from_torch() -> Shard | None:
    distributed = sys.modules.get("torch.distributed")  # If it is not imported, it has not started.
    if distributed is None or not distributed.is_available() or not distributed.is_initialized():
        return None
    return Shard(distributed.get_rank(), distributed.get_world_size())


def _from_environment() -> Shard | None:
    rank, ranks = os.environ.get("RANK"), os.environ.get("WORLD_SIZE")
    if not rank or not ranks:
        return None
    try:
        return _checked((int(rank), int(ranks)))
    except ValueError:
        raise UsageError(
            f'shard="auto" needs a RANK from 0 and below WORLD_SIZE, not {rank} of {ranks}'
        ) from None
