"""The cache's copy of a remote file, while some of its blocks are missing."""

from __future__ import annotations

import os
from array import array
from contextlib import ExitStack, suppress
from functools import cached_property
from itertools import groupby
from pathlib import Path

from crc32c import crc32c

from rollreg.sources.cache.entries import CacheKey, writing_to_cache
from rollreg.sources.cache.eviction import cache_limit
from rollreg.sources.cache.holds import note_use
from rollreg.sources.files import Bytes
from rollreg.sources.mapping import map_file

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
        blocks: How many the whole file has.
    """

    def __init__(self, key: CacheKey, whole: Path, size: int, *, create: bool) -> None:
        self._key, self._whole, self._size, self.blocks = key, whole, size, -(-size // BLOCK)
        stem, flags = str(whole).removesuffix(".data"), os.O_RDWR | (os.O_CREAT if create else 0)
        with ExitStack() as on_failure:
            self.descriptor = os.open(f"{stem}.blocks", flags, 0o600)
            on_failure.callback(os.close, self.descriptor)
            self._checksums = os.open(f"{stem}.checksums", flags, 0o600)
            on_failure.callback(os.close, self._checksums)
            length = (self.blocks + 1) * _CHECKSUM  # An empty file cannot be mapped.
            for descriptor, needed in ((self.descriptor, size), (self._checksums, length)):
                if os.fstat(descriptor).st_size < needed:
                    os.ftruncate(descriptor, needed)
            self._recorded = map_file(self._checksums, 0, length).cast("I")
            on_failure.pop_all()
        note_use(whole)

    @classmethod
    def open(cls, key: CacheKey, whole: Path, size: int) -> PartialCopy | None:
        """Open or begin the copy that becomes the file `whole`. Return None if it has become it."""
        with writing_to_cache(whole):
            with suppress(FileNotFoundError):
                return cls(key, whole, size, create=False)
            with key.updating(whole):
                return None if whole.exists() else cls(key, whole, size, create=True)

    def close(self) -> None:
        """Close its files."""
        # A thread that outlives an interrupted fetch must not write to a reused descriptor.
        descriptors = self.descriptor, self._checksums
        self.descriptor = self._checksums = -1
        for descriptor in descriptors:
            os.close(descriptor)

    @property
    def is_evicted(self) -> bool:
        """Whether it has left the cache since it was opened."""
        return not os.fstat(self.descriptor).st_nlink

    @property
    def fits_the_cache(self) -> bool:
        """Whether the whole file is within the cache's limit, so that fetching ahead can pay."""
        return self._size <= cache_limit(self._whole.parent.parent)

    def missing(self, first: int, stop: int) -> list[tuple[int, int]]:
        """Return the runs (first, stop) among these blocks that have not arrived."""
        runs = []
        for is_present, run in groupby(self._recorded[first:stop], bool):
            count = len(list(run))
            if not is_present:
                runs.append((first, first + count))
            first += count
        return runs

    def read(self, first: int, stop: int) -> memoryview | None:
        """Return a view of some blocks, or None if one is missing. Damaged ones become missing."""
        recorded = self._recorded[first:stop].tolist()
        if 0 in recorded:
            return None
        data = self._mapped[first * BLOCK : stop * BLOCK]
        if _checksums(data) == recorded:
            return data
        self._write(self._checksums, bytes(len(recorded) * _CHECKSUM), first * _CHECKSUM)
        return None

    @cached_property
    def _mapped(self) -> memoryview:
        # Unlike a `pread` for each range, this does not pass the GIL among the loader's threads.
        return map_file(self.descriptor, 0, self._size)

    def has(self, first: int, stop: int) -> bool:
        """Return whether these blocks are all present and sound."""
        is_sound = True
        for at in range(first, stop, _BLOCKS_AT_ONCE):  # It reads on, to find all damage at once.
            is_sound &= self.read(at, min(at + _BLOCKS_AT_ONCE, stop)) is not None
            vars(self).pop("_mapped", None)  # Else all of a large file would stay resident.
        return is_sound

    def store(self, first: int, data: Bytes) -> None:
        """Write whole blocks from block `first` on. Only the file's last may be short."""
        self._write(self.descriptor, data, first * BLOCK)
        self._write(self._checksums, array("I", _checksums(data)).tobytes(), first * _CHECKSUM)

    def finish(self) -> None:
        """Rename the copy to the finished file, if it has every block and nobody else has."""
        blocks = self.blocks
        if blocks and not (self._recorded[blocks - 1] and all(self._recorded[:blocks])):
            return
        path = self._whole.with_suffix(".blocks")
        with self._key.updating(self._whole), suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(self.descriptor), path.stat()) and self.has(0, blocks):
                os.fsync(self.descriptor)
                path.rename(self._whole)
                self._whole.with_suffix(".checksums").unlink()

    def _write(self, descriptor: int, data: Bytes, offset: int) -> None:
        done = 0
        while done < len(data):
            try:
                done += os.pwrite(descriptor, memoryview(data)[done:], offset + done)
            except OSError:  # Within a request, this must not be retried as the server's fault.
                with writing_to_cache(self._whole):
                    raise


def _checksums(data: Bytes) -> list[int]:
    view = memoryview(data)
    starts = range(0, len(view), BLOCK)
    # A block takes microseconds, which is less than getting the GIL back would.
    return [crc32c(view[at : at + BLOCK], gil_release_mode=0) or 1 for at in starts]
