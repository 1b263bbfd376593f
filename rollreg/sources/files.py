"""Open files that are read by position, and so can be shared by threads and across a fork."""

from __future__ import annotations

import io
import os
from abc import ABC, abstractmethod
from stat import S_ISDIR
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from typing_extensions import Self

from rollreg.errors import DataError, MachineError, MissingFileError, machine_failure
from rollreg.sources.cache.holds import hold, is_cached_file, note_use
from rollreg.sources.mapping import map_file

Bytes: TypeAlias = bytes | bytearray | memoryview
Offsets: TypeAlias = NDArray[np.int64]

_FEW_RANGES = 8  # Up to this many, a Python loop checks them faster than numpy does.


class RangeReader(ABC):
    """An open file that is read by position, from any thread. Use it in a `with` block.

    `Source.reader()` returns one.

    Attributes:
        name: The file, as errors name it.
        size: Its length in bytes.
        sequential: Whether reading at an offset costs reading all before it.
    """

    sequential = False

    def __init__(self, name: str, size: int) -> None:
        self.name, self.size = name, size

    def read(self, offset: int, size: int) -> bytes:
        """Return exactly `size` bytes from `offset` on.

        Raises:
            DataError: The file does not hold that range. Nothing is allocated for it.
        """
        self.require(offset, size)
        return self._read(offset, size)

    def map(self, offset: int, size: int) -> memoryview:
        """Return the bytes that `read` would as a read-only view, without a copy where possible.

        The view stays valid after the reader is closed, and keeps no file open.

        Raises:
            DataError: The file does not hold that range.
        """
        self.require(offset, size)
        return self._map(offset, size) if size else memoryview(b"")

    def require(self, offset: int, size: int) -> None:
        """Raise a `DataError` that names the file, unless it has `size` bytes at `offset`."""
        if offset < 0 or size < 0 or offset + size > self.size:
            raise DataError(
                f"truncated or corrupt: expected {size} bytes at offset {offset}, "
                f"but the file has {self.size}",
                self.name,
            )

    def _checked_ranges(self, starts: ArrayLike, sizes: ArrayLike) -> tuple[Offsets, Offsets]:
        """Check that the file holds some ranges, drop empty ones, and merge adjacent ones."""
        first = np.asarray(starts).astype(np.int64).ravel()
        length = np.empty_like(first)
        length[:] = np.asarray(sizes).astype(np.int64).ravel()
        if len(first) <= _FEW_RANGES:
            for start, size in zip(first.tolist(), length.tolist(), strict=True):
                self.require(start, size)
            return (first, length) if length.all() else (first[length > 0], length[length > 0])
        outside = (first < 0) | (length < 0) | (length > self.size - first)
        for wrong in np.flatnonzero(outside)[:1]:
            self.require(int(first[wrong]), int(length[wrong]))
        first, length = first[length > 0], length[length > 0]
        is_new = np.ones(len(first), bool)
        is_new[1:] = first[1:] != (first + length)[:-1]
        return first[is_new], np.add.reduceat(length, np.flatnonzero(is_new))

    def _is_complete(self) -> bool:
        """Return whether all of the file is on this machine."""
        return True

    @abstractmethod
    def _read(self, offset: int, size: int) -> bytes: ...

    def _map(self, offset: int, size: int) -> memoryview:
        return memoryview(self._read(offset, size))

    def _read_ranges(self, starts: Offsets, sizes: Offsets) -> bytearray:
        """Return some ranges end to end. There is at least one, and each has bytes of the file."""
        return bytearray().join(map(self._read, starts.tolist(), sizes.tolist()))

    def _origin(self) -> tuple[RangeReader, int]:
        """Return the outermost file that holds these bytes as they are, and their offset in it."""
        return self, 0

    @abstractmethod
    def close(self) -> None:
        """Close the file. Leaving the `with` block does so too."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class LocalReader(RangeReader):
    """A file on a mounted file system."""

    def __init__(self, path: str | os.PathLike[str], name: str | None = None) -> None:
        name = name or os.fspath(path)
        try:
            self.descriptor = os.open(path, os.O_RDONLY)
        except (OSError, ValueError) as error:
            raise unreadable(name, error) from error
        status = os.fstat(self.descriptor)
        super().__init__(name, status.st_size)
        if S_ISDIR(status.st_mode):
            self.close()
            raise DataError("cannot be read: Is a directory", name)
        if is_cached_file(path := os.fspath(path)):
            hold(self.descriptor)
            note_use(path)

    def _read(self, offset: int, size: int) -> bytes:
        try:
            data = os.pread(self.descriptor, size, offset)
            while len(data) < size:  # One call reads 2 GB at most.
                more = os.pread(self.descriptor, size - len(data), offset + len(data))
                if not more:
                    raise DataError("truncated while it was being read", self.name)
                data += more
        except OSError as error:
            raise unreadable(self.name, error) from error
        return data

    def _map(self, offset: int, size: int) -> memoryview:
        try:
            return map_file(self.descriptor, offset, size)
        except OSError as error:
            raise unreadable(self.name, error) from error

    def close(self) -> None:
        if self.descriptor >= 0:
            os.close(self.descriptor)
            self.descriptor = -1


class SliceReader(RangeReader):
    """A range of another file, which it closes."""

    def __init__(self, name: str, whole: RangeReader, start: int, size: int) -> None:
        super().__init__(name, size)
        self._whole, self._start = whole, start

    def _read(self, offset: int, size: int) -> bytes:
        return self._whole.read(self._start + offset, size)

    def _map(self, offset: int, size: int) -> memoryview:
        return self._whole.map(self._start + offset, size)

    def _read_ranges(self, starts: Offsets, sizes: Offsets) -> bytearray:
        return self._whole._read_ranges(self._start + starts, sizes)

    def _origin(self) -> tuple[RangeReader, int]:
        origin, offset = self._whole._origin()
        return origin, offset + self._start

    def close(self) -> None:
        self._whole.close()


class SeekableStream(io.RawIOBase):
    """A `RangeReader` as the file object that other libraries expect."""

    def __init__(self, reader: RangeReader) -> None:
        self.name = reader.name
        self._reader, self._position = reader, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._reader.size)[whence]
        if position < 0:
            raise OSError(f"{self.name}: seek before the start")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        size = min(len(target), self._reader.size - self._position)
        if size <= 0:
            return 0
        target[:size] = self._reader.read(self._position, size)
        self._position += size
        return size

    def close(self) -> None:
        self._reader.close()
        super().close()


def unreadable(name: str, error: Exception) -> DataError | MachineError:
    """Return the error to raise when the operating system cannot open or read a file."""
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return MissingFileError("missing: no such file or folder", name)
    if failure := machine_failure(error):
        return MachineError.of(name, failure)
    return DataError(f"cannot be read: {getattr(error, 'strerror', None) or error}", name)
