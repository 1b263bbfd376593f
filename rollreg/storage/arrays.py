"""Columns that are one array each."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rollreg.codecs.gzipped import gunzipped_npy, gzipped_npy_header
from rollreg.codecs.npy import OPAQUE_HALF, NpyHeader, map_npy, read_npy_header
from rollreg.errors import DataError, UsageError
from rollreg.sources.source import Source
from rollreg.spec import Array, Kind, Rows, Spec, as_dtype, as_steps, is_bfloat16
from rollreg.storage.base import Column
from rollreg.storage.ranges import Ranges
from rollreg.storage.sinks import Block


class ArrayColumn(Column):
    """An array (rows, ...) in memory, which is not copied. Unlike the others, it pickles whole."""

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
    """A column that repeats one value through each episode, such as its instruction."""
    return _PerEpisode(values, lengths)


class _MappedColumn(Column):
    """An npy array that is mapped when it is first read, and anew in each process."""

    def __init__(
        self, source: Source, header: NpyHeader, kind: Kind | None, bfloat16: bool = False
    ) -> None:
        if not header.shape or (header.dtype.kind == "V" and not bfloat16):
            found = f"{header.dtype} {header.shape}"
            raise DataError(f"expected numbers with a row for each step, found {found}", source)
        if bfloat16 and header.dtype != OPAQUE_HALF:
            raise DataError(f"expected bfloat16, found {header.dtype}", source)
        self._source, self._header, self._stamp = source, header, source.stamp()
        shape, dtype = header.shape[1:], as_dtype("bfloat16") if bfloat16 else header.dtype
        self.spec = Spec(shape, dtype, kind) if kind else Spec.infer(shape, dtype)

    @abstractmethod
    def _map(self) -> Array: ...

    @cached_property
    def array(self) -> Array:
        """The whole array, read-only."""
        array = self._map()
        expected = (len(self), *self.spec.shape), self._header.dtype
        # Even with the same shape, the episodes' bounds and the other fields may not fit it.
        if (array.shape, array.dtype) != expected or self._source.stamp() != self._stamp:
            raise DataError("changed after it was opened: open it again", self._source)
        return array.view(as_dtype("bfloat16")) if is_bfloat16(self.spec.dtype) else array

    def blocks(self, rows: Rows) -> Iterator[Block]:
        yield Block(self.array, rows, np.arange(len(rows)))

    def files(self, rows: Rows) -> Iterable[Source]:
        return [self._source]

    def _identity(self, rows: Rows) -> object:
        return self._stamp, rows  # A map outlives the replacement of its file.

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "array"}


class NpyColumn(_MappedColumn):
    """An npy file (rows, ...), mapped.

    Args:
        source: The file.
        kind: By default, what `Spec.infer` makes of it.
        bfloat16: Whether it holds bfloat16, which numpy saves as `|V2`.
    """

    def __init__(self, source: Source, kind: Kind | None = None, *, bfloat16: bool = False) -> None:
        super().__init__(source, read_npy_header(source), kind, bfloat16)

    def __len__(self) -> int:
        return self._header.shape[0]

    def _map(self) -> Array:
        return map_npy(self._source)


class GzippedNpyColumn(_MappedColumn):
    """A gzipped npy file (rows, ...), inflated into the cache when first read, and mapped.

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

    def _identity(self, rows: Rows) -> object:
        return super()._identity(rows + self._first)
