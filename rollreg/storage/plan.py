"""One read of several columns, in which each file is visited once."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from rollreg.errors import DataError
from rollreg.spec import Rows, Spec
from rollreg.storage.sinks import Block, Sink

if TYPE_CHECKING:
    from rollreg.storage.base import Column, ColumnGroup

_NO_ROWS: Rows = np.empty(0, np.int64)


class _Request:
    """Rows of one stored field, for one or more sinks.

    Blocks come from plugins. A wrong or missing one must never pass for data, so they are
    checked here.
    """

    def __init__(self, owner: object, spec: Spec) -> None:
        self._owner, self._spec = type(owner).__name__, spec
        self._sinks: list[tuple[int, int, Sink]] = []
        self.rows = _NO_ROWS
        self._delivered: list[Rows] = []

    def add(self, rows: Rows, sink: Sink) -> None:
        self._sinks.append((len(self.rows), len(self.rows) + len(rows), sink))
        self.rows = np.concatenate([self.rows, rows]) if len(self.rows) else rows

    def deliver(self, block: Block) -> None:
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
        if len(self._sinks) == 1:
            self._sinks[0][2](Block(data, take, put), None)
            return
        for start, stop, sink in self._sinks:
            if (own := (put >= start) & (put < stop)).any():
                sink(Block(data, take[own], put[own] - start), None)

    def require_complete(self) -> None:
        seen = np.zeros(len(self.rows), bool)
        for put in self._delivered:
            seen[put] = True
        if np.count_nonzero(seen) < len(seen):
            raise DataError(f"{self._owner} gave {seen.sum()} of the {len(seen)} rows asked for")


class ReadPlan:
    """Collects what is wanted of each column and group, and then reads it."""

    def __init__(self) -> None:
        self._single: list[tuple[Column, _Request]] = []
        self._shared: dict[int, tuple[ColumnGroup, dict[str, _Request]]] = {}
        self._afterwards: list[Callable[[], None]] = []

    def add(self, column: Column, rows: Rows, sink: Sink) -> None:
        """Ask for rows of a column that is stored on its own."""
        if len(rows):
            self._single.append((column, request := _Request(column, column.spec)))
            request.add(rows, sink)

    def add_shared(self, group: ColumnGroup, field: str, rows: Rows, sink: Sink) -> None:
        """Ask for rows of one of a group's fields."""
        if len(rows):
            _, requests = self._shared.setdefault(id(group), (group, {}))
            if field not in requests:
                requests[field] = _Request(group, group.specs[field])
            requests[field].add(rows, sink)

    def then(self, step: Callable[[], None]) -> None:
        """Run `step` after the reading, and after the steps that were added before it."""
        self._afterwards.append(step)

    def run(self) -> None:
        """Read everything. If this raises, what the sinks have received is not to be used."""
        for column, request in self._single:
            for block in column.blocks(request.rows):
                request.deliver(block)
            request.require_complete()
        for group, requests in self._shared.values():
            for field, block in group.blocks({name: r.rows for name, r in requests.items()}):
                requests[field].deliver(block)
            for request in requests.values():
                request.require_complete()
        for step in self._afterwards:
            step()
