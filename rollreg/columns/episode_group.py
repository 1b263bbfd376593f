"""Fields that are stored an episode at a time."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from rollreg.columns.base import Access, ColumnGroup, require_files
from rollreg.columns.ranges import Ranges
from rollreg.columns.sinks import Block
from rollreg.columns.survey import Survey
from rollreg.errors import DataError
from rollreg.sources.files import Bytes
from rollreg.sources.source import Source
from rollreg.spec import Rows


class EpisodeGroup(ColumnGroup):
    """A `ColumnGroup` that visits each episode once for all the fields of a read.

    A subclass defines `episode_blocks`, and should define `episode_files`.

    Args:
        found: What `survey` made of the episodes.

    Attributes:
        lengths: Each episode's number of steps or its fault, to pass to `Dataset` as `lengths`.
    """

    def __init__(self, found: Survey) -> None:
        self.specs, self.lengths, self._faults = found.specs, found.lengths, found.faults
        self._episodes = Ranges([0 if isinstance(n, DataError) else n for n in found.lengths])

    @abstractmethod
    def episode_blocks(
        self, episode: int, wanted: Mapping[str, Rows]
    ) -> Iterator[tuple[str, Block]]:
        """Yield (field, block) for the steps that are wanted of each field of one episode.

        Args:
            episode: The episode's position.
            wanted: For each field, steps that count from the start of this episode.
        """

    def episode_decoded_with(self, episode: int, field: str, step: int) -> range | None:
        """Return the steps that are decoded together with this one, as `Column.decoded_with`.

        By default that is all of the episode if the field's `access` is "episode", and else only
        the step. A range that reaches beyond the episode is cut to it.
        """
        if self._accesses[field] == "episode":
            return range(self._episodes.total)
        return range(step, step + 1)

    def episode_files(self, episode: int, field: str) -> Iterable[Source]:
        """Return the files that hold a field of an episode."""
        return ()

    def episode_encoded(self, episode: int, field: str, steps: Rows) -> Sequence[Bytes] | None:
        """Return some steps as the PNG or JPEG files that they are stored as, or None if not so."""
        return None

    def check_episode(self, episode: int, field: str, *, deep: bool) -> None:
        """Raise a `DataError` with what is wrong with a field of an episode, as `Column.check`."""
        require_files(self.episode_files(episode, field))

    def __len__(self) -> int:
        return self._episodes.total

    def access(self, field: str) -> Access:
        return "episode"

    @cached_property
    def _accesses(self) -> dict[str, Access]:
        return {field: self.access(field) for field in self.specs}

    def decoded_with(self, field: str, row: int) -> range | None:
        episode, rows = self._episodes.range_of(row)
        steps = self.episode_decoded_with(episode, field, row - rows.start)
        return None if steps is None else rows[max(steps.start, 0) : steps.stop]

    def blocks(self, wanted: Mapping[str, Rows]) -> Iterator[tuple[str, Block]]:
        return self._visit_episodes(wanted, self.episode_blocks)

    def _visit_episodes(
        self,
        wanted: Mapping[str, Rows],
        visit: Callable[[int, Mapping[str, Rows]], Iterator[tuple[str, Block]]],
    ) -> Iterator[tuple[str, Block]]:
        """Yield the blocks that `visit` gives for each episode that has some of the rows."""
        steps: dict[int, dict[str, Rows]] = {}
        positions: dict[tuple[int, str], Rows] = {}
        for field, rows in wanted.items():
            for episode, own, places in self._by_sound_episode(field, rows):
                positions[episode, field] = places
                steps.setdefault(episode, {})[field] = own
        for episode in sorted(steps):
            for field, (data, take, put) in visit(episode, steps[episode]):
                yield field, Block(data, take, positions[episode, field][put])

    def files(self, field: str, rows: Rows) -> Iterable[Source]:
        for episode, _, _ in self._episodes.partition(rows):
            yield from self.episode_files(episode, field)

    def encoded(self, field: str, rows: Rows) -> Sequence[Bytes] | None:
        images: list[Bytes] = [b""] * len(rows)
        for episode, steps, positions in self._by_sound_episode(field, rows):
            if (found := self.episode_encoded(episode, field, steps)) is None:
                return None
            for position, image in zip(positions, found, strict=True):
                images[position] = image
        return images

    def check(self, field: str, rows: Rows, *, deep: bool) -> None:
        for episode, _, _ in self._by_sound_episode(field, rows):
            self.check_episode(episode, field, deep=deep)

    def _by_sound_episode(self, field: str, rows: Rows) -> Iterator[tuple[int, Rows, Rows]]:
        """Partition the rows by episode, and raise at one that is known to be faulty."""
        for part in self._episodes.partition(rows):
            if fault := self._faults.get((part[0], field)):
                raise DataError.of(fault)
            yield part

    def fingerprint(self, field: str, rows: Rows) -> object:
        if next(iter(self.files(field, rows[:1])), None) is None:
            return super().fingerprint(field, rows)
        # Row numbers shift when an earlier episode is repaired; its neighbours' work stays valid.
        episodes, steps = self._episodes.locate(rows)
        # A file that was mended after opening has its new stamp, but is still taken for faulty.
        faults = [self._faults.get((episode, field)) for episode in np.unique(episodes).tolist()]
        return type(self), episodes, steps, faults
