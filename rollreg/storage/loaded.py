"""Episodes that a function makes, or that are in memory already."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from zlib_ng.zlib_ng import crc32

from rollreg.codecs.npy import array_bytes
from rollreg.errors import DataError, RollregError, UsageError
from rollreg.sources.locating import locate
from rollreg.sources.source import Source
from rollreg.spec import Array, Rows, as_steps
from rollreg.storage.base import Access
from rollreg.storage.episode_group import EpisodeGroup
from rollreg.storage.sinks import Block
from rollreg.storage.survey import Survey
from rollreg.support.digest import digest

Load: TypeAlias = Callable[[Any], Mapping[str, Any]]

_VISIT_BYTES, _VISIT_RUNS = 1 << 16, 16  # What is copied, or sliced, in the time of one block.
_FEW_EPISODES = 4


def file_of(key: object) -> Source | None:
    """The file that a key stands for, if it is a `Source` or a `Path`."""
    return locate(key) if isinstance(key, os.PathLike) else None


def load_episode(key: Any, load: Load | None) -> tuple[dict[str, Array], dict[str, Any]]:
    """Return an episode's arrays, and its single values, which are metadata."""
    try:
        values = key if load is None else load(key)
        if not isinstance(values, Mapping):
            raise UsageError(f"an episode is a dict of arrays, not {type(values).__name__}")
        arrays = {name: as_steps(value) for name, value in values.items()}
    except Exception as error:
        file = file_of(key)
        if file is None or isinstance(error, RollregError):
            raise
        raise DataError(f"cannot be loaded: {type(error).__name__}: {error}", file) from error
    single = {name: values[name] for name, array in arrays.items() if not array.ndim}
    return {name: array for name, array in arrays.items() if array.ndim}, single


def checksum(arrays: Mapping[str, Array]) -> str:
    """Tells whether an episode has changed, at a small part of the cost of loading it."""
    return digest(
        [(k, a.shape, a if a.dtype.hasobject else crc32(array_bytes(a))) for k, a in arrays.items()]
    )


class LoadedEpisodes(EpisodeGroup):
    """Each thread keeps the episode that it loaded last, so reading in order loads each once.

    `checksums` has the `checksum` of each episode that was loaded when the dataset was made.
    """

    def __init__(
        self, found: Survey, keys: Sequence[Any], load: Load | None, checksums: Mapping[int, str]
    ) -> None:
        super().__init__(found)
        self._checksums = checksums
        self._keys, self._load, self._last = keys, load, threading.local()

    def access(self, field: str) -> Access:
        return "direct" if self._load is None else "episode"

    def episode_files(self, episode: int, field: str) -> Iterable[Source]:
        file = file_of(self._keys[episode])
        if file is None:
            return []
        return [f for f in file.glob("**/*") if f.is_file()] if file.is_dir() else [file]

    def blocks(self, wanted: Mapping[str, Rows]) -> Iterator[tuple[str, Block]]:
        by_episode = {}
        for field, rows in wanted.items():
            if (data := self._gathered(field, rows)) is None:
                by_episode[field] = rows
            else:
                yield field, Block(data, np.arange(len(rows)), np.arange(len(rows)))
        yield from super().blocks(by_episode)

    def _gathered(self, field: str, rows: Rows) -> Array | None:
        """Rows in memory as one array, if that is quicker than a block for each episode."""
        spec = self.specs[field]
        if self._load is not None or spec.varies or len(self._keys) <= _FEW_EPISODES:
            return None
        episodes, steps = self._episodes.locate(rows)
        follows = (episodes[1:] == episodes[:-1]) & (steps[1:] == steps[:-1] + 1)
        firsts = np.flatnonzero(np.append(True, ~follows))
        owners = episodes[firsts].tolist()
        saved = len(set(owners)) - 1
        if len(rows) * spec.nbytes >= saved * _VISIT_BYTES or len(owners) > saved * _VISIT_RUNS:
            return None
        starts, stops = steps[firsts], steps[np.append(firsts[1:], 0) - 1] + 1
        runs = zip(owners, starts.tolist(), stops.tolist(), strict=True)
        # The survey has shown that the spec's dtype holds every episode's values.
        pieces = [self._keys[episode][field][start:stop] for episode, start, stop in runs]
        return np.concatenate(pieces, dtype=spec.dtype, casting="unsafe")

    def episode_blocks(
        self, episode: int, wanted: Mapping[str, Rows]
    ) -> Iterator[tuple[str, Block]]:
        arrays = self._arrays(episode)
        for field, steps in wanted.items():
            array, spec, length = arrays.get(field), self.specs[field], self.lengths[episode]
            if array is None or len(array) != length or not spec.holds(array):
                found = "nothing" if array is None else f"{array.dtype} {array.shape}"
                place = file_of(self._keys[episode])
                raise DataError(
                    f"expected {length} steps of {spec}, found {found}", place, field=field
                )
            yield field, Block(array, steps, np.arange(len(steps)))

    def _arrays(self, episode: int) -> Mapping[str, Array]:
        if self._load is None:
            return dict(self._keys[episode])
        if getattr(self._last, "episode", None) != episode:
            self._last.episode = self._last.arrays = None
            self._last.arrays = load_episode(self._keys[episode], self._load)[0]
            self._last.episode = episode
        return dict(self._last.arrays)

    def _identity(self, field: str, rows: Rows) -> object:
        if self._checksums:
            return [
                (self._checksums.get(i), steps) for i, steps, _ in self._episodes.partition(rows)
            ]
        by_file = super()._identity(field, rows)
        return by_file and (by_file, self._load)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _last=threading.local())
