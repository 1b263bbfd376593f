"""Reading a range of each of many files in one call, so that the GIL is released only once."""

import ctypes
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from rollreg.errors import DataError
from rollreg.kernels.compiler import lazy_kernel
from rollreg.sources.files import RangeReader
from rollreg.sources.source import Source
from rollreg.spec import Array, Rows

_WORTH_A_KERNEL = 8  # A program that reads only single files need not import numba.
_FLAGS = os.O_RDONLY | os.O_CLOEXEC
_int, _word, _offset = ctypes.c_int, ctypes.c_ssize_t, ctypes.c_int64  # Pointers are words too.
_LIBC = tuple(
    ctypes.CFUNCTYPE(*types)((name, ctypes.CDLL(None)))
    for name, types in {
        "open": (_int, _word, _int),
        "lseek": (_offset, _int, _offset, _int),
        "pread": (_word, _int, _word, _word, _offset),
        "close": (_int, _int),
    }.items()
)


def is_plain_folder(folder: Source) -> bool:
    """Return whether a folder is on a mounted file system, and not in a zip or at a URL."""
    return not folder.is_remote and os.path.isdir(str(folder))


class ManyFiles:
    """Some files of one folder, each of which Python opens at most once. Close it afterwards.

    Args:
        folder: Holds the files.
        names: Their names. Unless the folder is plain, they all stay open, so give only a few.
    """

    def __init__(self, folder: Source, names: Sequence[str]) -> None:
        self._folder, self._names = folder, names
        self._readers: dict[int, RangeReader] = {}

    def reader(self, number: int) -> RangeReader:
        """Return one of the files, open."""
        if number not in self._readers:
            self._readers[number] = (self._folder / self._names[number]).reader()
        return self._readers[number]

    def release(self, number: int) -> None:
        """Close one of the files now, if it is open."""
        if reader := self._readers.pop(number, None):
            reader.close()

    def close(self) -> None:
        """Close all that are open."""
        for number in list(self._readers):
            self.release(number)

    def read(self, starts: Rows, sizes: Rows) -> tuple[Array, Array]:
        """Read one range of each file.

        Args:
            starts: Where each range starts. A negative start counts from the end of its file.
            sizes: The bytes of each range. A file whose range is empty is not opened.

        Returns:
            The ranges end to end as uint8, and whether each was read. Those that were not hold
            anything: read their files in the ordinary way to learn the cause.
        """
        count = len(self._names)
        if not count == len(starts) == len(sizes) or (sizes < 0).any():
            raise ValueError("expected a start and a size for each file")
        if count < _WORTH_A_KERNEL or not is_plain_folder(self._folder):
            return self.read_singly(starts, sizes)
        out, done = np.empty(sizes.sum(), np.uint8), np.zeros(count, bool)
        _read_loop(self._paths, _FLAGS, starts.astype("i8"), sizes.astype("i8"), out, done, *_LIBC)
        return out, done

    def read_singly(self, starts: Rows, sizes: Rows) -> tuple[Array, Array]:
        """Do what `read` does, with calls from Python for each file."""
        out, done, at = np.empty(sizes.sum(), np.uint8), np.zeros(len(sizes), bool), 0
        for i, (start, size) in enumerate(zip(starts.tolist(), sizes.tolist(), strict=True)):
            if size:
                with suppress(DataError):
                    file = self.reader(i)
                    out.data[at : at + size] = file.read(start + file.size * (start < 0), size)
                    done[i] = True
            at += size
        return out, done

    @cached_property
    def _paths(self) -> Array:
        """Each file's path as a row of bytes that ends in NUL."""
        parent = os.fsencode(f"{self._folder}/")
        paths = [parent + os.fsencode(name) for name in self._names]
        return np.array(paths, f"S{max(map(len, paths)) + 1}")[:, None].view(np.uint8)


@lazy_kernel
def _read_loop(
    paths: Array, flags: int, starts: Rows, sizes: Rows, out: Array, done: Array,
    open_file: Any, seek: Any, pread: Any, close: Any,
) -> None:  # fmt: skip
    at = 0
    for i in range(len(paths)):
        descriptor = open_file(paths[i].ctypes.data, flags) if sizes[i] else -1
        if descriptor >= 0:
            start = starts[i] if starts[i] >= 0 else seek(descriptor, starts[i], os.SEEK_END)
            done[i] = pread(descriptor, out[at:].ctypes.data, sizes[i], start) == sizes[i]
            close(descriptor)
        at += sizes[i]
