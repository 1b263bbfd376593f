"""Reading the batches of an epoch ahead of the trainer: on threads, and small ones in groups."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rollreg.columns.context import ReadContext
from rollreg.loading.order import EpochOrder
from rollreg.loading.sharding import Shard
from rollreg.samples.base import Cost, Samples
from rollreg.spec import Batch, Rows
from rollreg.support.threads import ordered_map, usable_cpus

_WORTH_A_THREAD = 1 << 20  # Below 1 MiB, copying takes less time than handing the result over.
_PREFETCH_BYTES = 1 << 30
# Small batches are read in groups of up to this size, which hides Python's cost for each read.
# That cost is several times as high for rows that come through the decoded cache.
_GROUP_BYTES, _MAX_GROUP, _MAX_DECODED_GROUP = 16 << 20, 128, 512
_GROUP_SECONDS = 0.1  # About the longest that a group of decoded batches takes.
_WAITING_THREADS = 8  # For data on a server, where a read mostly waits for its answers.


class Pace:
    """How a loader reads: on how many threads, and how many batches in one read.

    Args:
        threads: How many threads read ahead.
        group: The most batches in one read.
        decodes: Whether rows are decoded, unless the decoded cache has them. Groups then grow only
            while reads are quick, so that the trainer does not wait for many slow batches at once.

    Attributes:
        threads: As given.
        group: The most batches for the next read.
    """

    def __init__(self, threads: int, group: int, decodes: bool) -> None:
        self.threads, self.group = threads, 1 if decodes else group
        self._largest, self._decodes = group, decodes

    def note_read(self, batches: int, seconds: float) -> None:
        """Record how long a read took, on any thread."""
        if self._decodes:
            in_time = batches * _GROUP_SECONDS / max(seconds, 1e-6)
            self.group = max(1, min(int(in_time), self._largest))


def choose_pace(
    samples: Samples, cost: Cost, batch_size: int, workers: int | None, *, is_even: bool
) -> Pace:
    """Return the pace that suits these samples, with `workers` threads if that is not None.

    `is_even` says that they are shuffled as a whole through the decoded cache. Only then does the
    time of one read that decodes foretell that of the next.
    """
    result_bytes = max(1, batch_size * sum(spec.nbytes for spec in samples.specs.values()))
    handled = max(batch_size * cost.bytes, result_bytes)
    decodes, largest = cost.access != "direct", _MAX_GROUP
    if decodes:
        largest = _MAX_DECODED_GROUP if is_even and not cost.is_remote else 1
    group = max(1, min(_GROUP_BYTES // handled, largest)) if cost.only_copies else 1
    if workers is not None:
        return Pace(workers, group, decodes)
    if not decodes and not cost.is_remote and handled * group < _WORTH_A_THREAD:
        return Pace(0, group, decodes)
    wanted = max(usable_cpus(), _WAITING_THREADS if cost.is_remote else 1)
    return Pace(max(1, min(wanted, _PREFETCH_BYTES // (result_bytes * group))), group, decodes)


@dataclass(frozen=True)
class EpochReader:
    """Reads one rank's batches of one epoch.

    Attributes:
        samples: What to read.
        order: The order of the epoch, in which the ranks take turns.
        shard: This rank.
        offset: Where batch 0 starts in the order.
        count: How many samples this rank gets from there on.
        batch_size: The samples in every batch but perhaps the last.
        context: For every read. Each adds its samples' positions.
    """

    samples: Samples
    order: EpochOrder
    shard: Shard
    offset: int
    count: int
    batch_size: int
    context: ReadContext

    def batches(
        self, numbers: range, pace: Pace, threads: int, finish: Callable[[Batch], Any] | None
    ) -> Generator[Any, None, None]:
        """Yield these batches. `finish` converts each, on the thread that has read it."""

        def read(request: tuple[Rows, ReadContext]) -> tuple[list[Any], BaseException | None]:
            start = time.monotonic()
            batches, error = self._read_group(*request)
            pace.note_read(len(batches), time.monotonic() - start)
            return batches if finish is None else list(map(finish, batches)), error

        with closing(ordered_map(read, self._requests(numbers, pace), threads)) as groups:
            for batches, error in groups:
                batches.reverse()
                while batches:
                    yield batches.pop()  # Drop our reference, so that the buffer can be reused.
                if error is not None:
                    raise error

    def _requests(self, numbers: range, pace: Pace) -> Iterator[tuple[Rows, ReadContext]]:
        """Yield the samples of each read. Groups start small, so a look at one batch is quick."""
        first, group = numbers.start, 1
        ranks, start = self.shard.ranks, self.offset + self.shard.rank
        while first < numbers.stop:
            stop = min(first + group, numbers.stop)
            own = np.arange(first * self.batch_size, min(stop * self.batch_size, self.count))
            positions = own if (ranks, start) == (1, 0) else own * ranks + start
            indices, passes, groups = self.order.at(positions)
            use = self.context.decoded
            use = replace(use, groups=groups) if use and groups else use
            yield indices, replace(self.context, positions=positions, passes=passes, decoded=use)
            first, group = stop, min(4 * group, pace.group)

    def _read_group(
        self, indices: Rows, context: ReadContext
    ) -> tuple[list[Batch], BaseException | None]:
        """Return the batches of one read, up to the first that fails, and the error of that one."""
        size = self.batch_size
        if len(indices) <= size:
            return [self.samples.read(indices, context)], None
        try:
            return _divided(self.samples.read(indices, context), len(indices), size), None
        except Exception:  # An error belongs to its own batch, so find out which that is.
            pass
        batches = []
        for start in range(0, len(indices), size):
            own = np.arange(start, min(start + size, len(indices)))
            try:
                batches.append(self.samples.read(indices[own], context.for_samples(own)))
            except Exception as error:
                return batches, error
        return batches, None


def _divided(group: Batch, count: int, size: int) -> list[Batch]:
    """Return batches of `size` samples that view a group of `count`. The last may be smaller."""
    full, rest = divmod(count, size)
    batches: list[Batch] = [{} for _ in range(full)]
    for name, rows in group.items():
        # Iterating over an array makes views twice as fast as slicing it does.
        stacked = rows[: count - rest].reshape(full, size, *rows.shape[1:])
        for batch, own in zip(batches, stacked, strict=True):
            batch[name] = own
    if rest:
        batches.append({name: rows[-rest:] for name, rows in group.items()})
    return batches
