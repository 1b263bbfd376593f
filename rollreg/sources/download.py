"""The cached copy of a remote file, filled in as it is read."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from rollreg.sources.cache import cache_path, updating
from rollreg.sources.files import LocalReader, RangeReader
from rollreg.sources.source import Source
from rollreg.support.progress import progress_bar

_PURPOSE = "download"
_BLOCK = 1 << 16
_BLOCKS_PER_REQUEST = 256
_MISSING, _PRESENT = b"\0", b"\1"


class Download(RangeReader):
    """Fetches each block of a file when it is first read, once among all threads and processes.

    The copy is a sparse file, followed by a byte for each block that is set once the block is on
    disk. So an interrupted download goes on where it stopped, and never passes for a whole one.
    When all blocks are there, those bytes are cut off and the file gets its final name.

    Args:
        source: The remote file.
        fetch: Returns exactly the bytes at (offset, size).
    """

    def __init__(self, source: Source, fetch: Callable[[int, int], bytes]) -> None:
        super().__init__(str(source), source.size)
        self._source, self._fetch = source, fetch
        self._blocks = -(-self.size // _BLOCK)
        self._whole = cache_path(source, _PURPOSE)
        self._partial = self._whole.with_suffix(".partial")

    def complete(self) -> Path:
        """Fetch all that is missing, and return the file."""
        while not self._whole.exists():
            self._fill(0, self._blocks)
        return self._whole

    def _read(self, offset: int, size: int) -> bytes:
        with self._holding(offset, size) as file:
            return file.read(offset, size)

    def _map(self, offset: int, size: int) -> memoryview:
        with self._holding(offset, size) as file:
            return file.map(offset, size)

    def close(self) -> None:
        """Nothing stays open between reads."""

    def _holding(self, offset: int, size: int) -> LocalReader:
        """Open a copy that has this range. What is open stays valid if the cache is cleared."""
        first, stop = offset // _BLOCK, -(-(offset + size) // _BLOCK)
        while True:
            with suppress(FileNotFoundError):
                return LocalReader(self._whole, self.name)
            with suppress(FileNotFoundError):
                file = LocalReader(self._partial, self.name)
                marks = os.pread(file.descriptor, stop - first, self.size + first)
                if marks == _PRESENT * (stop - first):
                    return file
                file.close()
            self._fill(first, stop)

    def _fill(self, first: int, stop: int) -> None:
        with updating(self._whole, self._source, _PURPOSE):
            if self._whole.exists():
                return
            with open(os.open(self._partial, os.O_RDWR | os.O_CREAT, 0o666), "r+b") as file:
                file.truncate(self.size + self._blocks)
                stop = self._read_ahead(file.fileno(), first, stop)
                marks = os.pread(file.fileno(), stop - first, self.size + first)
                show = None if marks.count(_MISSING) > 16 else False
                label = f"Downloading {self._source.name}"
                with progress_bar(label, marks.count(_MISSING), show) as advance:
                    at = 0
                    while (at := marks.find(_MISSING, at)) >= 0:
                        run = len(marks[at : at + _BLOCKS_PER_REQUEST].split(_PRESENT)[0])
                        offset = (first + at) * _BLOCK
                        file.seek(offset)
                        file.write(self._fetch(offset, min(run * _BLOCK, self.size - offset)))
                        file.flush()
                        os.fsync(file.fileno())
                        os.pwrite(file.fileno(), _PRESENT * run, self.size + first + at)
                        advance(run)
                        at += run
                if self._is_complete(file.fileno()):
                    file.truncate(self.size)
                    os.fsync(file.fileno())
                    self._partial.rename(self._whole)

    def _read_ahead(self, descriptor: int, first: int, stop: int) -> int:
        """Where to stop instead, so that requests double in size while a file is read in order."""
        gap = os.pread(descriptor, stop - first, self.size + first).find(_MISSING)
        if gap < 0:
            return stop
        reach = min(first + gap, _BLOCKS_PER_REQUEST)
        before = os.pread(descriptor, reach, self.size + first + gap - reach)
        run = len(before) - len(before.rstrip(_PRESENT))
        return min(max(stop, first + gap + run), self._blocks)

    def _is_complete(self, descriptor: int) -> bool:
        starts = range(0, self._blocks, _BLOCK)
        return all(_MISSING not in os.pread(descriptor, _BLOCK, self.size + at) for at in starts)
