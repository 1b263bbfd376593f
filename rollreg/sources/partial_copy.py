"""The cache's copy of a remote file, while some of its blocks are missing."""

from __future__ import annotations

import os
from array import array
from contextlib import ExitStack, suppress
from itertools import groupby
from pathlib import Path

from crc32c import crc32c

from rollreg.sources.cache import CacheKey, writing_to_cache
from rollreg.sources.files import Bytes
from rollreg.sources.holds import note_use

BLOCK = 1 << 15
_CHECKSUM = array("I").itemsize
_BLOCKS_AT_ONCE = 256


class PartialCopy:
    """A sparse file with the blocks that have arrived, and beside it a checksum for each.

    A block counts as present only while it matches its checksum, and a checksum of 0 means that
    it is missing. So threads and processes write without a lock and without waiting for the disk,
    and nothing that a crash, a power cut or an eviction leaves behind can pass for data. What is
    open stays usable if the entry is evicted.

    Attributes:
        descriptor: The open file of blocks.
    """

    def __init__(self, key: CacheKey, whole: Path, size: int, descriptors: list[int]) -> None:
        self._key, self._whole, self._size = key, whole, size
        self.descriptor, self._checksums = descriptors

    @classmethod
    def open(cls, key: CacheKey, whole: Path, size: int) -> PartialCopy | None:
        """Open or begin the copy that becomes the file `whole`. Return None if it has become it."""
        with writing_to_cache(whole):
            with suppress(FileNotFoundError):
                return cls(key, whole, size, _open_files(whole, os.O_RDWR))
            with key.updating(whole):
                if whole.exists():
                    return None
                return cls(key, whole, size, _open_files(whole, os.O_RDWR | os.O_CREAT))

    def close(self) -> None:
        """Close its files."""
        # A thread that outlives an interrupted fetch must not write to a number that is reused.
        descriptors = self.descriptor, self._checksums
        self.descriptor = self._checksums = -1
        for descriptor in descriptors:
            os.close(descriptor)

    @property
    def is_evicted(self) -> bool:
        """Whether it has left the cache since it was opened."""
        return not os.fstat(self.descriptor).st_nlink

    def missing(self, first: int, stop: int) -> list[tuple[int, int]]:
        """Return the runs (first, stop) among these blocks that have not arrived."""
        runs = []
        for is_present, run in groupby(self._recorded(first, stop), bool):
            count = len(list(run))
            if not is_present:
                runs.append((first, first + count))
            first += count
        return runs

    def read(self, first: int, stop: int) -> bytes | None:
        """Return some blocks, or None if one is missing. Damaged blocks become missing."""
        recorded = self._recorded(first, stop)
        if 0 in recorded:
            return None
        data = b"".join(
            os.pread(self.descriptor, min(stop - at, _BLOCKS_AT_ONCE) * BLOCK, at * BLOCK)
            for at in range(first, stop, _BLOCKS_AT_ONCE)
        )
        if _checksums(data) == recorded:
            return data
        self._write(self._checksums, bytes(len(recorded) * _CHECKSUM), first * _CHECKSUM)
        return None

    def has(self, first: int, stop: int) -> bool:
        """Return whether these blocks are all present and sound."""
        starts = range(first, stop, _BLOCKS_AT_ONCE)
        # It reads on past any damage, so that all of it is found in one pass.
        return not sum(self.read(at, min(at + _BLOCKS_AT_ONCE, stop)) is None for at in starts)

    def store(self, first: int, data: Bytes) -> None:
        """Write whole blocks from block `first` on. Only the file's last may be short."""
        self._write(self.descriptor, data, first * BLOCK)
        self._write(self._checksums, _checksums(data).tobytes(), first * _CHECKSUM)

    def finish(self) -> None:
        """Give the copy its final name, if every block is there and nobody else has done so."""
        blocks, step = -(-self._size // BLOCK), 16 * _BLOCKS_AT_ONCE
        if any(0 in self._recorded(at, min(at + step, blocks)) for at in range(0, blocks, step)):
            return
        path = self._whole.with_suffix(".blocks")
        with self._key.updating(self._whole), suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(self.descriptor), path.stat()) and self.has(0, blocks):
                os.fsync(self.descriptor)
                path.rename(self._whole)
                self._whole.with_suffix(".checksums").unlink()

    def _recorded(self, first: int, stop: int) -> array[int]:
        size = (stop - first) * _CHECKSUM
        return array("I", os.pread(self._checksums, size, first * _CHECKSUM).ljust(size, b"\0"))

    def _write(self, descriptor: int, data: Bytes, offset: int) -> None:
        with writing_to_cache(self._whole):
            done = 0
            while done < len(data):
                done += os.pwrite(descriptor, memoryview(data)[done:], offset + done)


def _open_files(whole: Path, flags: int) -> list[int]:
    stem, descriptors = str(whole).removesuffix(".data"), []
    with ExitStack() as on_failure:
        for suffix in (".blocks", ".checksums"):
            descriptors.append(os.open(stem + suffix, flags, 0o666))
            on_failure.callback(os.close, descriptors[-1])
        on_failure.pop_all()
    note_use(whole)
    return descriptors


def _checksums(data: Bytes) -> array[int]:
    view = memoryview(data)
    blocks = (view[at : at + BLOCK] for at in range(0, len(view), BLOCK))
    # A block takes microseconds, which is less than getting the GIL back would.
    return array("I", [crc32c(block, gil_release_mode=0) or 1 for block in blocks])
