"""Reading the columns that hold the data, and checking the blocks that they yield."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from rollreg.columns.context import ReadContext
from rollreg.columns.merging import merged, without_repeats
from rollreg.columns.sinks import Block, Sink
from rollreg.errors import DataError
from rollreg.sources.blame import note_if_bug
from rollreg.spec import Rows

if TYPE_CHECKING:
    from rollreg.columns.base import Column, ColumnGroup


class StoredReads:
    """Collects requests for stored rows, and reads each column or group of columns once."""

    def __init__(self, context: ReadContext) -> None:
        self._context = context
        self._readers: dict[int, tuple[Column | ColumnGroup, dict[str | None, _Delivery]]] = {}

    def add(self, column: Column, rows: Rows, sink: Sink) -> None:
        """Arrange for rows of a column that is not made of others to reach `sink`."""
        reader, field = column._reader()
        deliveries = self._readers.setdefault(id(reader), (reader, {}))[1]
        if field not in deliveries:
            deliveries[field] = _Delivery(type(reader).__name__, column)
        deliveries[field].requests.append((rows, sink))

    def run(self) -> None:
        """Read everything. If this raises, what the sinks have received is not to be used."""
        for reader, deliveries in self._readers.values():
            wanted = {field: delivery.start() for field, delivery in deliveries.items()}
            for field, block in _blocks_of(reader, wanted, self._context):
                deliveries[field].accept(block)
            for delivery in deliveries.values():
                delivery.require_complete()


def _blocks_of(
    reader: Any, wanted: Mapping[str | None, Rows], context: ReadContext
) -> Iterator[tuple[str | None, Block]]:
    """Yield (field, block). An error that looks like a bug gets a note with the reader's class."""
    kind = type(reader)
    options = {"context": context} if _takes_context(kind.blocks) else {}
    try:
        if None in wanted:
            yield from ((None, block) for block in reader.blocks(wanted[None], **options))
        else:
            yield from reader.blocks(wanted, **options)
    except Exception as error:
        note_if_bug(error, kind)
        raise


@cache
def _takes_context(blocks: Any) -> bool:
    return "context" in inspect.signature(blocks).parameters


class _Delivery:
    """Hands the blocks of one stored field to the sinks that asked for them.

    Blocks come from plugins. A wrong or missing one must never pass for data, so they are
    checked here.
    """

    def __init__(self, owner: str, column: Column) -> None:
        self._owner, self._spec, self._decodes = owner, column.spec, column.access != "direct"
        self.requests: list[tuple[Rows, Sink]] = []
        self._delivered: list[Rows] = []

    def start(self) -> Rows:
        """Merge the requests, and return the rows to read as a copy that a plugin may change."""
        request = merged(self.requests)
        self.rows, self._sink = without_repeats(*request) if self._decodes else request
        return self.rows.copy()

    def accept(self, block: Block) -> None:
        data, take, put = block
        if not self._spec.admits(data.shape[1:]) or len(take) != len(put):
            raise DataError(f"{self._owner} gave steps of {data.shape[1:]}; expected {self._spec}")
        if not len(take):
            return
        if data.dtype != self._spec.dtype:
            if not self._spec.holds(data):
                raise DataError(f"{self._owner} gave {data.dtype} steps; expected {self._spec}")
            data, take = data[take].astype(self._spec.dtype), np.arange(len(take))
        self._delivered.append(put)
        self._sink(Block(data, np.asarray(take), np.asarray(put)), None)

    def require_complete(self) -> None:
        seen = np.zeros(len(self.rows), bool)
        for put in self._delivered:
            seen[put] = True
        if np.count_nonzero(seen) < len(seen):
            raise DataError(f"{self._owner} gave {seen.sum()} of the {len(seen)} rows asked for")
