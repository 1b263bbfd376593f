"""Keeping the indexes of any number of videos in bounded memory.

An index takes 33 bytes a frame, which is gigabytes for a dataset like DROID. Past a budget, the
arrays of long videos are mapped from the disk cache, where all processes share them.
"""

import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from rollreg.errors import OutputError
from rollreg.sources.cache.entries import cached_file
from rollreg.sources.mapping import map_file
from rollreg.sources.source import Source
from rollreg.spec import Array

# What a mapped index counts as. This bounds the number of maps, which the system limits too.
_MAPPED_BYTES = 32 << 10


class IndexMemory:
    """Counts the bytes of the indexes that are in memory.

    Args:
        budget: The bytes above which further indexes are mapped.
    """

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self._used = 0  # Threads may race on this, which only moves the budget a little.

    def hold(self, video: Source, arrays: Sequence[Array]) -> tuple[Sequence[Array], int]:
        """Return a video's arrays or mapped copies of them, and the memory that those take.

        The arrays have one dimension, and come by falling item size so that each stays aligned.
        """
        size = sum(array.nbytes for array in arrays)
        if size > _MAPPED_BYTES and self._used + size > self.budget:
            with suppress(OutputError, OSError):  # The cache is full or read-only.
                if mapped := _mapped(video, arrays):
                    return mapped, _MAPPED_BYTES
        self._add(size)
        weakref.finalize(arrays[0], self._add, -size)
        return arrays, size

    def _add(self, size: int) -> None:
        self._used += size


def _mapped(video: Source, arrays: Sequence[Array]) -> list[Array] | None:
    """Return the arrays as views of a file in the cache, or None if that file is damaged."""
    content = b"".join(array.tobytes() for array in arrays)
    path = cached_file(video, "packet index 1", lambda path: Path(path).write_bytes(content))
    with path.open("rb") as file:
        if file.read() != content:
            return None
        pages = map_file(file.fileno(), 0, len(content))
    starts = np.cumsum([0, *(array.nbytes for array in arrays)])
    return [
        np.frombuffer(pages, a.dtype, len(a), at) for a, at in zip(arrays, starts, strict=False)
    ]


ARRAYS_IN_MEMORY = IndexMemory(128 << 20)
