"""Columns that hold other columns' rows unchanged, in another order or end to end."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from rollreg.columns.base import Column
from rollreg.columns.composed import Composed, row_cost
from rollreg.columns.memory import MemoryBacked, Piece, memory_of
from rollreg.columns.plan import ReadPlan
from rollreg.columns.ranges import Ranges
from rollreg.columns.sinks import Block, PendingTransform, Sink, redirected, transformed
from rollreg.errors import UsageError
from rollreg.sources.files import Bytes
from rollreg.spec import Rows, Spec
from rollreg.support.randomness import Keys


class Renumbered(Composed):
    """A column in which each row is one row of another column."""

    def __init__(self, column: Column) -> None:
        super().__init__(column.spec, [column])

    @abstractmethod
    def _inner_rows(self, rows: Rows) -> Rows:
        """Return the row of the other column for each of these."""

    def _sources(self, rows: Rows) -> Iterable[tuple[Column, Rows]]:
        return [(self._inputs[0], self._inner_rows(rows))]

    def route(self, plan: ReadPlan, rows: Rows, sink: Sink, keys: Keys | None) -> None:
        plan.request(self._inputs[0], self._inner_rows(rows), sink, keys)

    def encoded(self, rows: Rows) -> Sequence[Bytes] | None:
        return self._inputs[0].encoded(self._inner_rows(rows))


class Spans(Renumbered):
    """A column of spans of another column's rows, laid end to end.

    The spans may overlap and leave gaps. Use it where episodes are ranges of one long recording.

    Args:
        column: The column that holds the rows.
        starts: The first row of each span.
        lengths: The number of rows in each span.

    Raises:
        UsageError: A span lies outside the column.

    Example:
        >>> frames = rr.columns.ArrayColumn(np.arange(10))
        >>> rr.columns.Spans(frames, [6, 0], [2, 3]).read(range(5)).tolist()
        [6, 7, 0, 1, 2]
    """

    def __init__(self, column: Column, starts: ArrayLike, lengths: ArrayLike) -> None:
        super().__init__(column)
        self._starts, sizes = np.asarray(starts, np.int64), np.asarray(lengths, np.int64)
        negative = np.minimum(self._starts, sizes) < 0
        if negative.any() or (sizes > len(column) - self._starts).any():
            raise UsageError(f"a span lies outside the column's {len(column)} rows")
        self._ranges = Ranges(sizes)

    def __len__(self) -> int:
        return self._ranges.total

    def _inner_rows(self, rows: Rows) -> Rows:
        spans, inner = self._ranges.locate(rows)
        return self._starts[spans] + inner


class ChosenRows(Renumbered):
    """A column whose row i is row `row_map[i]` of another. The map is shared, not copied."""

    def __init__(self, column: Column, row_map: Rows) -> None:
        super().__init__(column)
        self._row_map = row_map

    def __len__(self) -> int:
        return len(self._row_map)

    def _inner_rows(self, rows: Rows) -> Rows:
        return self._row_map[rows]


class OneRowRepeated(Renumbered):
    """A column of `count` rows, which are all the same row of another."""

    def __init__(self, column: Column, row: int, count: int) -> None:
        super().__init__(column)
        self._row, self._count = row, count

    def __len__(self) -> int:
        return self._count

    def _inner_rows(self, rows: Rows) -> Rows:
        return np.full_like(rows, self._row)


class Chained(MemoryBacked, Composed):
    """The rows of several columns, one column after another, as steps of `spec`."""

    def __init__(self, spec: Spec, columns: Sequence[Column]) -> None:
        super().__init__(spec, columns)
        self._ranges = Ranges([len(column) for column in columns])
        self._row_cost = max(map(row_cost, columns))

    def __len__(self) -> int:
        return self._ranges.total

    def _sources(self, rows: Rows) -> Iterable[tuple[Column, Rows]]:
        return ((self._inputs[i], own) for i, own, _ in self._ranges.partition(rows))

    def _find_pieces(self) -> Sequence[Piece] | None:
        pieces: list[Piece] = []
        for column in filter(len, self._inputs):
            memory = memory_of(column)
            if memory is None or not _same_bytes(memory.spec, self.spec):
                return None
            pieces += memory.pieces
        return pieces

    def route(self, plan: ReadPlan, rows: Rows, sink: Sink, keys: Keys | None) -> None:
        for i, own, positions in self._ranges.partition(rows):
            column, target = self._inputs[i], redirected(sink, positions)
            if column.spec.dtype != self.spec.dtype:
                target = self._converting(target)
            plan.request(column, own, target, None if keys is None else keys[positions])

    def _converting(self, sink: Sink) -> Sink:
        """Return a sink that gives the rows this column's dtype on their way to `sink`."""

        def convert(block: Block, pending: PendingTransform | None) -> None:
            data, take, put = transformed(block, pending)
            sink(Block(data[take].astype(self.spec.dtype), np.arange(len(take)), put), None)

        return convert

    def encoded(self, rows: Rows) -> Sequence[Bytes] | None:
        images: list[Bytes] = [b""] * len(rows)
        for i, own, positions in self._ranges.partition(rows):
            column = self._inputs[i]
            if column.spec.dtype != self.spec.dtype or (found := column.encoded(own)) is None:
                return None
            for position, image in zip(positions, found, strict=True):
                images[position] = image
        return images


def _same_bytes(a: Spec, b: Spec) -> bool:
    return (a.shape, a.dtype) == (b.shape, b.dtype)
