"""Reading a dataset in batches of bounded size, with many short episodes in each."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

import rollreg as rr

_BATCH_BYTES = 2 << 20
_MOST_EPISODES = 1024  # Each one's statistics take ten times the room of a step, or far more.
_BATCH_STEPS = 1 << 16  # Small steps cost far more as Python's and Arrow's objects than as values.


class Group(NamedTuple):
    """Consecutive episodes that fit in one batch, or else one episode.

    Attributes:
        episodes: Their positions in the dataset.
        start: The position of their first step in the dataset.
        lengths: The steps of each.
    """

    episodes: range
    start: int
    lengths: rr.Rows

    def batches(
        self, data: rr.Dataset, fields: Sequence[str]
    ) -> Iterator[tuple[dict[str, rr.Array], range]]:
        """Yield the steps of some fields, each batch with its steps' positions in the group."""
        total, done = int(self.lengths.sum()), 0
        if not fields:
            chunks: Iterator[dict[str, rr.Array]] = iter([{}])
        elif len(self.episodes) > 1:
            chunks = iter([self._read_whole(data.select(*fields), total)])
        else:
            chunks = data.episodes[self.episodes.start].chunks(fields)
        for chunk in chunks:
            length = len(chunk[fields[0]]) if fields else total
            for start in range(0, length, _BATCH_STEPS):
                stop = min(start + _BATCH_STEPS, length)
                own = {name: values[start:stop] for name, values in chunk.items()}
                yield own, range(done + start, done + stop)
            done += length

    def _read_whole(self, data: rr.Dataset, total: int) -> dict[str, rr.Array]:
        try:
            return data[self.start : self.start + total]
        except rr.DataError:
            for position in self.episodes:  # Read alone, the damaged episode is named in the error.
                data.episodes[position].read()
            raise

    def pieces(self, steps: range) -> list[tuple[int, range, slice]]:
        """Return each episode in a batch: its position, its own steps, and its rows there."""
        if len(self.episodes) == 1:
            return [(self.episodes.start, steps, slice(None))]
        places = zip(
            self.episodes, self.lengths.tolist(), self.lengths.cumsum().tolist(), strict=True
        )
        return [(at, range(length), slice(end - length, end)) for at, length, end in places]


def locate_steps(lengths: rr.Rows, steps: range) -> tuple[rr.Rows, rr.Rows]:
    """Return, for some steps of a group, each one's episode in the group and its step in that."""
    ends, positions = lengths.cumsum(), np.arange(steps.start, steps.stop)
    episodes = ends.searchsorted(positions, "right")
    return episodes, positions - (ends - lengths)[episodes]


def groups(data: rr.Dataset, fields: Sequence[str]) -> Iterator[Group]:
    """Divide a dataset's episodes into groups for reading these fields. Each has to be readable."""
    step_bytes = sum(data.specs[name].nbytes for name in fields)
    most = min(_BATCH_STEPS, _BATCH_BYTES // max(1, step_bytes))
    lengths = np.array([len(episode) for episode in data.episodes], np.int64)
    bounds, first = np.r_[0, lengths.cumsum()], 0
    while first < len(lengths):
        fitting = int(bounds.searchsorted(bounds[first] + most, "right")) - 1 - first
        stop = first + max(1, min(fitting, _MOST_EPISODES))
        yield Group(range(first, stop), bounds.item(first), lengths[first:stop])
        first = stop


def holds_everywhere(
    data: rr.Dataset, fields: Sequence[str], test: Callable[[dict[str, rr.Array], rr.Rows], bool]
) -> bool:
    """Return whether `test(steps, their numbers in their episodes)` is true of all batches.

    Damaged episodes are passed over: writing meets them too, and raises or skips as it was told.
    """
    readable = [at for at, episode in enumerate(data.episodes) if episode.readable]
    data = data.select(*fields).subset(readable)

    def holds(group: Group) -> bool:
        with rr.FaultList().catch():
            batches = group.batches(data, fields)
            return all(test(own, locate_steps(group.lengths, at)[1]) for own, at in batches)
        singles = (
            Group(range(at, at + 1), 0, group.lengths[n : n + 1])
            for n, at in enumerate(group.episodes)
        )
        return len(group.episodes) == 1 or all(map(holds, singles))

    return all(map(holds, groups(data, fields)))
