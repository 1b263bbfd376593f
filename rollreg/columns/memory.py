"""Columns whose rows lie in plain arrays, so that one kernel call copies from them all."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rollreg.columns.ranges import Ranges
from rollreg.columns.sinks import BYTES_PER_THREAD
from rollreg.kernels.copying import RowCopy, copy_rows
from rollreg.spec import Array, Rows, Spec
from rollreg.support.threads import run_in_threads

# Pieces are loaded again this often, since loading one checks that its file has not changed.
_RELOAD_SECONDS = 0.5


class Piece(NamedTuple):
    """Consecutive rows of a column that are one contiguous array, in memory or mapped."""

    length: int
    load: Callable[[], Array]


class Memory:
    """The addresses of a column's pieces. A piece is loaded when a row of it is first wanted.

    Attributes:
        pieces: The column's arrays, in the order of its rows.
        ranges: The rows of each piece.
        spec: The spec of one row.
    """

    def __init__(self, pieces: Sequence[Piece], spec: Spec) -> None:
        self.pieces, self.ranges = pieces, Ranges([piece.length for piece in pieces])
        self.spec = spec
        self._arrays: dict[int, Array] = {}  # These keep the addresses valid, for good.
        self._addresses, self._expiry = np.zeros(len(pieces), np.int64), 0.0

    def addresses(self) -> Rows:
        """Return where each piece starts in memory, or 0 for one that has to be loaded first."""
        if (now := time.monotonic()) > self._expiry:
            self._addresses, self._expiry = np.zeros_like(self._addresses), now + _RELOAD_SECONDS
        return self._addresses

    def load(self, rows: Rows, addresses: Rows) -> None:
        """Load the pieces that hold these rows, and enter them in `addresses`."""
        wanted = np.zeros(len(addresses), bool)
        wanted[self.ranges.locate(rows)[0]] = True
        for number in np.flatnonzero(wanted & (addresses == 0)).tolist():
            piece = self.pieces[number]
            array = self._arrays.setdefault(number, piece.load())
            if len(array) != piece.length or not is_plain(array, self.spec):
                raise ValueError(f"an array of {self.spec} steps was reshaped while in use")
            addresses[number] = array.ctypes.data

    def __reduce__(self) -> tuple[Any, ...]:
        """Become None in a copy, even of a column whose own `__getstate__` keeps everything."""
        return type(None), ()


def is_plain(array: Array, spec: Spec) -> bool:
    """Return whether the bytes of an array's rows can be copied as steps of `spec`."""
    fits = array.dtype == spec.dtype and array.shape[1:] == spec.shape
    return fits and array.flags.c_contiguous and not array.dtype.hasobject and spec.nbytes > 0


class MemoryBacked:
    """A base for columns that may be plain arrays. A subclass defines `_find_pieces`."""

    spec: Spec

    def _find_pieces(self) -> Sequence[Piece] | None:
        """Return the arrays that make up the column without loading them, or None if not plain."""
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the addresses, which mean nothing in another process."""
        return {name: value for name, value in vars(self).items() if name != "_memory"}


def memory_of(column: object) -> Memory | None:
    """Return where a column's rows lie in memory, or None if they are not plain arrays."""
    if not isinstance(column, MemoryBacked):
        return None
    known = vars(column)
    if "_memory" not in known:
        pieces = column._find_pieces()
        known["_memory"] = Memory(pieces, column.spec) if pieces else None
    memory: Memory | None = known["_memory"]
    return memory


class Copies:
    """Collects copies out of plain arrays, and does them all in one call of a kernel."""

    def __init__(self) -> None:
        self._memories: list[Memory] = []
        self._copies: list[RowCopy] = []

    def __len__(self) -> int:
        return len(self._copies)

    def add(self, memory: Memory, rows: Rows, out: Array, put: Rows | None) -> None:
        """Arrange for `rows` to be copied to the rows `put` of `out`, by default its first."""
        self._memories.append(memory)
        ranges = memory.ranges
        self._copies.append(
            RowCopy(memory.addresses(), ranges.bounds, ranges.guide, rows, out, put)
        )

    def run(self, threads: int) -> None:
        """Do the copies, on up to `threads` threads if they are large."""
        if self._copies and not self._attempt(threads):
            for memory, copy in zip(self._memories, self._copies, strict=True):
                memory.load(copy.take, copy.addresses)
            if not self._attempt(threads):
                raise AssertionError("a piece is missing though it was loaded")

    def _attempt(self, threads: int) -> bool:
        """Return whether all went well, or else a piece is not loaded."""
        if threads > 1:
            sizes = (
                len(c.take) * c.out.itemsize * math.prod(c.out.shape[1:]) for c in self._copies
            )
            threads = min(threads, sum(sizes) // BYTES_PER_THREAD)
        if threads < 2:
            return copy_rows(self._copies)
        return all(run_in_threads(partial(copy_rows, self._copies, shares=threads), range(threads)))
