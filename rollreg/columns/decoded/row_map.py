"""Reading small rows through a memory map, since a system call costs far more than copying one."""

from __future__ import annotations

import os
from typing import NamedTuple

import numpy as np

from rollreg.kernels.row_files import PAGE_BYTES, read_mapped_rows, read_rows
from rollreg.sources.mapping import map_file
from rollreg.spec import Array, Rows
from rollreg.support.randomness import Keys


class _Map(NamedTuple):
    file: tuple[int, int]  # Device and inode. No other file gets those while this one is mapped.
    data: Array
    has_tags: Array


class RowMap:
    """Keeps a file of rows mapped between reads, and follows it when it is replaced or cut short.

    Args:
        full_size: The bytes of the file once it has all its rows.
    """

    def __init__(self, full_size: int) -> None:
        self._full_size = full_size
        self._map: _Map | None = None

    def read_rows(self, descriptor: int, start: int, rows: Rows, keys: Keys, out: Array) -> Array:
        """Do what `kernels.row_files.read_rows` does."""
        try:
            status = os.fstat(descriptor)
            mapped, file = self._map, (status.st_dev, status.st_ino)
            if mapped is None or mapped.file != file:
                data = np.frombuffer(map_file(descriptor, 0, self._full_size), np.uint8)
                mapped = self._map = _Map(file, data, np.zeros(start // PAGE_BYTES, bool))
        except OSError:  # The process has no maps or address space left.
            return read_rows(descriptor, start, rows, keys, out)
        present = mapped.data[: status.st_size]
        return read_mapped_rows(descriptor, start, rows, keys, out, present, mapped.has_tags)
