"""Guarding against a damaged global heap, on which the HDF5 library loops for ever.

The heap holds strings and other values of variable length. HDF5 walks a heap's objects by their
sizes, and never gets past one whose size is zero. It holds the GIL meanwhile, so not even Ctrl-C
stops it. As it reads through a file object of ours, each heap is checked before HDF5 sees it.
"""

import struct
from typing import IO

import rollreg as rr

_SIGNATURE = b"GCOL\x01\0\0\0"
_HEADER = struct.Struct("<H6xQ")  # An object's index and size. The heap's own has its size there.


class HeapCheckingStream:
    """A file object for h5py, which raises a `DataError` in place of reading a damaged heap."""

    def __init__(self, stream: IO[bytes], file: rr.Source) -> None:
        self.read, self.seek, self.tell = stream.read, stream.seek, stream.tell
        self._readinto = stream.readinto  # type: ignore[attr-defined]
        self._file, self._checked = file, set[int]()

    def readinto(self, buffer: memoryview) -> int:
        """Fill the buffer as a file does. HDF5 starts a read at the signature of each heap."""
        count: int = self._readinto(buffer)
        if count >= _HEADER.size and memoryview(buffer)[:8].tobytes() == _SIGNATURE:
            end = self.tell()
            if end - count not in self._checked:
                self._check_heap(end - count)
                self._checked.add(end - count)
                self.seek(end)
        return count

    def _check_heap(self, start: int) -> None:
        size, position = self._header_at(start)[1], _HEADER.size
        while position + _HEADER.size <= size:
            index, length = self._header_at(start + position)
            # Index 0 is the free space, whose size includes its header. Others are padded to 8.
            step = _HEADER.size + -(-length // 8) * 8 if index else length
            if not 0 < step <= size - position:
                raise rr.DataError(
                    f"corrupt: the global heap at byte {start:,} is damaged", self._file
                )
            position += step

    def _header_at(self, offset: int) -> tuple[int, int]:
        self.seek(offset)
        index, size = _HEADER.unpack(self.read(_HEADER.size).ljust(_HEADER.size, b"\0"))
        return index, size
