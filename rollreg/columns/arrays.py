"""Columns that are one array each."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rollreg.codecs.gzipped import gunzipped_npy, gzipped_npy_header
from rollreg.codecs.npy import OPAQUE_HALF, NpyHeader, map_npy, read_npy_header
from rollreg.columns.base import Column
from rollreg.columns.memory import MemoryBacked, Piece, is_plain
from rollreg.columns.ranges import Ranges
from rollreg.columns.sinks import Block
from rollreg.errors import ChangedFileError, DataError, UsageError
from rollreg.sources.changes import FileVersion
from rollreg.sources.source import Source
from rollreg.spec import Array, Kind, Rows, Spec, as_dtype, as_steps, is_bfloat16


class ArrayColumn(MemoryBacked, Column):
    """A column of an array in memory. The array is not copied, and pickles with the column.

    Args:
        array: Numbers or text, (rows, ...).
        kind: "array", "image" or "text". By default, what `Spec.infer` makes of it.

    Raises:
        UsageError: The array is a scalar, is ragged, or holds other objects than text.
    """

    def __init__(self, array: ArrayLike, kind: Kind | None = None) -> None:
        self._array = as_steps(array)
        if self._array.ndim == 0:
            raise UsageError("a column needs an array with rows, not a scalar")
        shape, dtype = self._array.shape[1:], self._array.dtype
        self.spec = Spec(shape, dtype, kind) if kind else Spec.infer(shape, dtype)

    def __len__(self) -> int:
        return len(self._array)

    def blocks(self, rows: Rows) -> Iterator[Block]:
        yield Block(self._array, rows, np.arange(len(rows)))

    def _find_pieces(self) -> list[Piece] | None:
        # A subclass with `blocks` of its own may give other values than the array has.
        if type(self).blocks is not ArrayColumn.blocks or not is_plain(self._array, self.spec):
            return None
        return [Piece(len(self), partial(np.asarray, self._array))]


class _PerEpisode(ArrayColumn):
    def __init__(self, values: ArrayLike, lengths: ArrayLike) -> None:
        super().__init__(values)
        self._episodes = Ranges(lengths)
        if len(self._array) != np.size(lengths):
            raise UsageError(f"there are {len(self._array)} values for {np.size(lengths)} episodes")

    def __len__(self) -> int:
        return self._episodes.total

    def blocks(self, rows: Rows) -> Iterator[Block]:
        return super().blocks(self._episodes.locate(rows)[0])


def per_episode(values: ArrayLike, lengths: ArrayLike) -> Column:
    """Return a column that repeats one value through each episode, such as its instruction.

    Args:
        values: A number, text or array for each episode.
        lengths: The number of steps in each episode.

    Raises:
        UsageError: There are more or fewer values than episodes.
    """
    return _PerEpisode(values, lengths)


class _MappedColumn(MemoryBacked, Column):
    """An npy array that is mapped when it is first read, and anew in each process."""

    def __init__(
        self, source: Source, header: NpyHeader, kind: Kind | None, bfloat16: bool = False
    ) -> None:
        if not header.shape or (header.dtype.kind == "V" and not bfloat16):
            found = f"{header.dtype} {header.shape}"
            raise DataError(f"expected numbers with a row for each step, found {found}", source)
        if bfloat16 and header.dtype != OPAQUE_HALF:
            raise DataError(f"expected bfloat16, found {header.dtype}", source)
        self._source, self._header, self._version = source, header, FileVersion(source)
        shape, dtype = header.shape[1:], as_dtype("bfloat16") if bfloat16 else header.dtype
        self.spec = Spec(shape, dtype, kind) if kind else Spec.infer(shape, dtype)

    @abstractmethod
    def _map(self) -> Array: ...

    @cached_property
    def array(self) -> Array:
        """The whole array, mapped and read-only."""
        array = self._map()
        expected = (len(self), *self.spec.shape), self._header.dtype
        # Even with the same shape, the episodes' bounds and the other fields may not fit it.
        self._version.require_unchanged(now=True)
        if (array.shape, array.dtype) != expected:
            raise ChangedFileError("changed after it was opened: open it again", self._source)
        return array.view(as_dtype("bfloat16")) if is_bfloat16(self.spec.dtype) else array

    def _unchanged_array(self) -> Array:
        """Return the map, unless its file was rewritten in place, when reading it could crash."""
        array = self.array
        self._version.require_not_rewritten()
        return array

    def blocks(self, rows: Rows) -> Iterator[Block]:
        yield Block(self._unchanged_array(), rows, np.arange(len(rows)))

    def files(self, rows: Rows) -> Iterable[Source]:
        return [self._source]

    def _find_pieces(self) -> list[Piece] | None:
        stored = self._header
        as_stored = stored.dtype.isnative and not stored.fortran_order and self.spec.kind != "text"
        if type(self).blocks is not _MappedColumn.blocks or not as_stored or not self.spec.nbytes:
            return None
        return [Piece(len(self), self._unchanged_array)]

    def fingerprint(self, rows: Rows) -> object:
        return self._version.stamp, rows  # A map outlives the replacement of its file.

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "array"}


class NpyColumn(_MappedColumn):
    """A column of an npy file (rows, ...), which is mapped into memory when first read.

    Args:
        source: The file.
        kind: By default, what `Spec.infer` makes of it.
        bfloat16: Whether it holds bfloat16, which numpy saves as `|V2`.

    Raises:
        DataError: The file is missing, truncated, or not an array of numbers with rows.
    """

    def __init__(self, source: Source, kind: Kind | None = None, *, bfloat16: bool = False) -> None:
        super().__init__(source, read_npy_header(source), kind, bfloat16)

    def __len__(self) -> int:
        return self._header.shape[0]

    def _map(self) -> Array:
        return map_npy(self._source)


class GzippedNpyColumn(_MappedColumn):
    """A column of a gzipped npy file (rows, ...). The first read inflates it into the disk cache.

    Args:
        source: The file.
        kind: By default, what `Spec.infer` makes of it.
        last: Keep only so many rows, from the end. The others are not written to the cache.

    Attributes:
        stored_rows: How many rows the file has.
    """

    def __init__(
        self, source: Source, kind: Kind | None = None, *, last: int | None = None
    ) -> None:
        super().__init__(source, gzipped_npy_header(source), kind)
        self.stored_rows = self._header.shape[0]
        self._first = 0 if last is None else max(0, self.stored_rows - last)

    def __len__(self) -> int:
        return self.stored_rows - self._first

    def _map(self) -> Array:
        inflated, first = gunzipped_npy(self._source, self._first)
        return map_npy(inflated)[self._first - first :]

    def fingerprint(self, rows: Rows) -> object:
        return super().fingerprint(rows + self._first)
