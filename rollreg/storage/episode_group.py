"""Fields that are stored an episode at a time."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from rollreg.errors import DataError
from rollreg.sources.files import Bytes
from rollreg.sources.source import Source
from rollreg.spec import Rows
from rollreg.storage.base import Access, ColumnGroup, require_files
from rollreg.storage.ranges import Ranges
from rollreg.storage.sinks import Block
from rollreg.storage.survey import Survey


class EpisodeGroup(ColumnGroup):
    """A `ColumnGroup` that visits each episode once for all the fields of a read.

    A subclass defines `episode_blocks`, and should define `episode_files`.

    Attributes:
        lengths: What `Dataset` takes as its `lengths`.
    """

    def __init__(self, found: Survey) -> None:
        self.specs, self.lengths, self._faults = found.specs, found.lengths, found.faults
        self._episodes = Ranges([0 if isinstance(n, DataError) else n for n in found.lengths])

    @abstractmethod
    def episode_blocks(
        self, episode: int, wanted: Mapping[str, Rows]
    ) -> Iterator[tuple[str, Block]]:
        """Like `blocks`, with steps that count from the start of this episode."""

    def episode_files(self, episode: int, field: str) -> Iterable[Source]:
        """The files that hold a field of an episode."""
        return ()

    def episode_encoded(self, episode: int, field: str, steps: Rows) -> Sequence[Bytes] | None:
        """Some steps as PNG or JPEG files, if they are stored so."""
        return None

    def check_episode(self, episode: int, field: str, *, deep: bool) -> None:
        """Like `Column.check`, for a field of an episode."""
        require_files(self.episode_files(episode, field))

    def __len__(self) -> int:
        return self._episodes.total

    def access(self, field: str) -> Access:
        return "episode"

    def blocks(self, wanted: Mapping[str, Rows]) -> Iterator[tuple[str, Block]]:
        steps: dict[int, dict[str, Rows]] = {}
        positions: dict[tuple[int, str], Rows] = {}
        for field, rows in wanted.items():
            for episode, own, places in self._sound(field, rows):
                positions[episode, field] = places
                steps.setdefault(episode, {})[field] = own
        for episode in sorted(steps):
            for field, (data, take, put) in self.episode_blocks(episode, steps[episode]):
                yield field, Block(data, take, positions[episode, field][put])

    def files(self, field: str, rows: Rows) -> Iterable[Source]:
        for episode, _, _ in self._episodes.partition(rows):
            yield from self.episode_files(episode, field)

    def encoded(self, field: str, rows: Rows) -> Sequence[Bytes] | None:
        images: list[Bytes] = [b""] * len(rows)
        for episode, steps, positions in self._sound(field, rows):
            if (found := self.episode_encoded(episode, field, steps)) is None:
                return None
            for position, image in zip(positions, found, strict=True):
                images[position] = image
        return images

    def check(self, field: str, rows: Rows, *, deep: bool) -> None:
        for episode, _, _ in self._sound(field, rows):
            self.check_episode(episode, field, deep=deep)

    def _sound(self, field: str, rows: Rows) -> Iterator[tuple[int, Rows, Rows]]:
        """Partition the rows by episode, and raise at one that is known to be faulty."""
        for part in self._episodes.partition(rows):
            if fault := self._faults.get((part[0], field)):
                raise DataError.of(fault)
            yield part

    def _identity(self, field: str, rows: Rows) -> object:
        # Row numbers shift when an earlier episode is repaired; its neighbours' work stays valid.
        if next(iter(self.files(field, rows[:1])), None) is None:
            return None
        episodes, steps = self._episodes.locate(rows)
        # A file that was mended after opening has its new stamp, but is still taken for faulty.
        faults = [self._faults.get((episode, field)) for episode in np.unique(episodes).tolist()]
        return type(self), episodes, steps, faults
