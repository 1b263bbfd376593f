"""Episodes that a function makes, or that are in memory already."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from zlib_ng.zlib_ng import crc32

from rollreg.codecs.npy import array_bytes
from rollreg.columns.base import Access, Column, GroupMember
from rollreg.columns.cache import PROCESS_CACHE, MemoryCache
from rollreg.columns.context import ONE_THREAD, ReadContext
from rollreg.columns.episode_group import EpisodeGroup
from rollreg.columns.memory import MemoryBacked, Piece, is_plain
from rollreg.columns.sinks import Block
from rollreg.columns.survey import Survey
from rollreg.errors import DataError, UsageError
from rollreg.sources.blame import blaming
from rollreg.sources.locating import locate
from rollreg.sources.source import Source
from rollreg.spec import Array, Rows, as_steps
from rollreg.support.digest import digest
from rollreg.support.portable import Portable
from rollreg.support.threads import usable_cpus

Load: TypeAlias = Callable[[Any], Mapping[str, Any]]

_SMALL_ROW_BYTES = 1 << 12


def file_of(key: object) -> Source | None:
    """Return the file that a key stands for, or None unless it is a `Source` or a `Path`."""
    return locate(key) if isinstance(key, os.PathLike) else None


def load_episode(key: Any, load: Load | None) -> tuple[dict[str, Array], dict[str, Any]]:
    """Return an episode's arrays, and its single values, which are metadata."""
    file = file_of(key)
    with blaming(file, "cannot be loaded", plugin="the load function") if file else nullcontext():
        values = key if load is None else load(key)
        if not isinstance(values, Mapping):
            raise UsageError(f"an episode is a dict of arrays, not {type(values).__name__}")
        arrays = {name: as_steps(value) for name, value in values.items()}
    single = {name: values[name] for name, array in arrays.items() if not array.ndim}
    return {name: array for name, array in arrays.items() if array.ndim}, single


def checksum(arrays: Mapping[str, Array]) -> str:
    """Return a hash of an episode's arrays, which costs little beside loading them."""
    return digest(
        [(k, a.shape, a if a.dtype.hasobject else crc32(array_bytes(a))) for k, a in arrays.items()]
    )


class MemoryEpisodes(EpisodeGroup):
    """Episodes that are dicts of arrays in memory."""

    def __init__(self, found: Survey, episodes: Sequence[Mapping[str, Array]]) -> None:
        super().__init__(found)
        self.arrays = episodes

    def access(self, field: str) -> Access:
        return "direct"

    def columns(self) -> dict[str, Column]:
        return {field: _FieldInMemory(self, field) for field in self.specs}

    def episode_blocks(
        self, episode: int, wanted: Mapping[str, Rows]
    ) -> Iterator[tuple[str, Block]]:
        for field, steps in wanted.items():
            yield field, Block(self.arrays[episode][field], steps, np.arange(len(steps)))


class _FieldInMemory(MemoryBacked, GroupMember):
    """A field of episodes in memory, from which one kernel call can gather a batch."""

    group: MemoryEpisodes

    def _find_pieces(self) -> list[Piece] | None:
        arrays = [episode[self.field] for episode in self.group.arrays]
        if not all(is_plain(array, self.spec) for array in arrays):
            return None
        return [Piece(len(array), partial(np.asarray, array)) for array in arrays]

    def blocks(self, rows: Rows) -> Iterator[Block]:
        """Join small rows of many episodes in one block, since a block for each costs more."""
        if self.spec.varies or self.spec.nbytes > _SMALL_ROW_BYTES or len(rows) < 2:
            yield from super().blocks(rows)
            return
        episodes, steps = self.group._episodes.locate(rows)
        firsts = np.flatnonzero(np.append(True, (np.diff(episodes) != 0) | (np.diff(steps) != 1)))
        stops = steps[np.append(firsts[1:], 0) - 1] + 1
        runs = zip(episodes[firsts].tolist(), steps[firsts].tolist(), stops.tolist(), strict=True)
        pieces = [
            self.group.arrays[episode][self.field][start:stop] for episode, start, stop in runs
        ]
        # The survey has shown that the spec's dtype holds every episode's values.
        data = np.concatenate(pieces, dtype=self.spec.dtype, casting="unsafe")
        yield Block(data, np.arange(len(rows)), np.arange(len(rows)))


class LoadedEpisodes(EpisodeGroup):
    """Episodes that a function loads. The last few are cached, so reading in order loads each once.

    Args:
        found: What the episodes hold.
        keys: What `load` takes to give each episode.
        load: Returns an episode as a dict of arrays.
        checksums: The `checksum` of each episode that was loaded when the dataset was made.
    """

    def __init__(
        self, found: Survey, keys: Sequence[Any], load: Load, checksums: Mapping[int, str]
    ) -> None:
        super().__init__(found)
        self._keys, self._load, self._checksums = keys, Portable(load), checksums

    def episode_files(self, episode: int, field: str) -> Iterable[Source]:
        file = file_of(self._keys[episode])
        if file is None:
            return []
        return [f for f in file.glob("**/*") if f.is_file()] if file.is_dir() else [file]

    def episode_blocks(
        self, episode: int, wanted: Mapping[str, Rows]
    ) -> Iterator[tuple[str, Block]]:
        return self._blocks_of(PROCESS_CACHE, episode, wanted)

    def blocks(
        self, wanted: Mapping[str, Rows], context: ReadContext = ONE_THREAD
    ) -> Iterator[tuple[str, Block]]:
        return self._visit_episodes(wanted, partial(self._blocks_of, context.cache))

    def _blocks_of(
        self, cache: MemoryCache, episode: int, wanted: Mapping[str, Rows]
    ) -> Iterator[tuple[str, Block]]:
        arrays = self._arrays(cache, episode)
        for field, steps in wanted.items():
            array, spec, length = arrays.get(field), self.specs[field], self.lengths[episode]
            if array is None or len(array) != length or not spec.holds(array):
                found = "nothing" if array is None else f"{array.dtype} {array.shape}"
                place = file_of(self._keys[episode])
                raise DataError(
                    f"expected {length} steps of {spec}, found {found}", place, field=field
                )
            yield field, Block(array, steps, np.arange(len(steps)))

    def _arrays(self, cache: MemoryCache, episode: int) -> Mapping[str, Array]:
        slot = episode % usable_cpus()  # A pass over the data then holds one episode a thread.
        cached_episode, arrays = cache.find(self, slot) or (None, {})
        if cached_episode != episode:
            cache.put(self, slot, (None, arrays := {}))  # Free the old episode before loading.
            arrays = load_episode(self._keys[episode], self._load)[0]
            cache.put(self, slot, (episode, arrays))
        return dict(arrays)

    def fingerprint(self, field: str, rows: Rows) -> object:
        if self._checksums:
            parts = self._episodes.partition(rows)
            return [(self._checksums.get(episode), steps) for episode, steps, _ in parts]
        return super().fingerprint(field, rows), self._load
