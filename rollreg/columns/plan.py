"""One read of several columns, in which each file is visited once and each row decoded once."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from rollreg.columns.base import Column
from rollreg.columns.context import ReadContext
from rollreg.columns.decoded.reading import CachedReads
from rollreg.columns.memory import Copies, Memory, is_plain, memory_of
from rollreg.columns.sinks import WORTH_A_KERNEL, Block, Buffer, Sink, is_run
from rollreg.columns.stored import StoredReads
from rollreg.spec import Rows
from rollreg.support.randomness import Keys

_FEW_PIECES = 4  # Visiting so many arrays one by one is as quick as a kernel that does them all.
_MANY_ROWS = 2048  # So many scattered rows gain from the kernel's prefetching, however small.
_BYTES_PER_VISIT = 1 << 20  # About what is copied in the time that Python takes to visit an array.
_MOST_GATHERED = 64 << 20  # Bytes. More are transformed in place, for the sake of memory.
_SMALL_ROW = 512  # A transform would mostly wait for scattered rows of up to so many bytes.


class Routing(ABC):
    """A base for columns that pass a request on to other columns."""

    @abstractmethod
    def route(self, plan: ReadPlan, rows: Rows, sink: Sink, keys: Keys | None) -> None:
        """Request from the plan the rows that these rows are made from."""


class ReadPlan:
    """Collects the rows that are wanted of each column, and then reads them all.

    Attributes:
        context: The circumstances of the read.
    """

    def __init__(self, context: ReadContext) -> None:
        self.context = context
        self._copies, self._threads = Copies(), 1
        self._stored = CachedReads(context) if context.decoded else StoredReads(context)
        self._deferred: dict[Hashable, tuple[int, Callable[[list[Any]], None], list[Any]]] = {}
        self._afterwards: list[tuple[int, Callable[[], None]]] = []

    def request(self, column: Column, rows: Rows, sink: Sink, keys: Keys | None = None) -> None:
        """Arrange for rows of a column to reach `sink` when the plan runs.

        Args:
            column: Any column.
            rows: The rows, which are in range, and may repeat and come in any order.
            sink: Receives blocks whose `put` are positions in `rows`.
            keys: For each row, the key from which random transforms draw. By default, fresh ones.
        """
        if not len(rows):
            return
        memory = memory_of(column)
        if memory is not None and self._copy_by_kernel(memory, rows, sink):
            return
        if isinstance(column, Routing):
            column.route(self, rows, sink, keys)
        else:
            self._stored.add(column, rows, sink)

    def _copy_by_kernel(self, memory: Memory, rows: Rows, sink: Sink) -> bool:
        """Take over a request for plain arrays, unless visiting them one by one is as quick."""
        size = len(rows) * memory.spec.nbytes
        pieces = min(len(memory.pieces), len(rows))
        in_order = is_run(rows, memory.ranges.total)
        if in_order and pieces > _FEW_PIECES:
            pieces = 1 + int(np.ptp(memory.ranges.locate(rows[[0, -1]])[0]))
        # A small copy does not pay for a call of the kernel, but may join one that is due anyway.
        is_small = size <= WORTH_A_KERNEL and len(rows) < _MANY_ROWS and not self._copies
        if pieces <= _FEW_PIECES and (in_order or is_small):
            return False
        if isinstance(sink, Buffer) and sink.out is not None and is_plain(sink.out, memory.spec):
            self._copies.add(memory, rows, sink.out, sink.put)
            self._threads = max(self._threads, sink.threads)
            return True
        # A transform is waiting. It can read each piece in place, or else one gathered copy.
        is_few_visits = pieces == 1 or size > pieces * _BYTES_PER_VISIT
        streams_well = in_order or memory.spec.nbytes > _SMALL_ROW
        if (is_few_visits and streams_well) or size > _MOST_GATHERED:
            return False
        gathered = self.context.allocate((len(rows), *memory.spec.fixed_shape), memory.spec.dtype)
        self._copies.add(memory, rows, gathered, None)
        positions = np.arange(len(rows))
        self.afterwards(0, lambda: sink(Block(gathered, positions, positions), None))
        return True

    def defer(
        self, key: Hashable, depth: int, request: Any, route: Callable[[list[Any]], None]
    ) -> None:
        """Hold a request back until all with the same key are known, and `route` them together.

        `depth` counts the columns between this one and storage. Deeper ones are routed first, as
        they may add requests to those below them.
        """
        self._deferred.setdefault(key, (depth, route, []))[2].append(request)

    def afterwards(self, depth: int, step: Callable[[], None]) -> None:
        """Run `step` after the reading, and after the steps of columns of a lower depth."""
        self._afterwards.append((depth, step))

    def run(self) -> None:
        """Read everything. If this raises, what the sinks have received is not to be used."""
        while self._deferred:
            deepest = max(depth for depth, _, _ in self._deferred.values())
            for key in [key for key, entry in self._deferred.items() if entry[0] == deepest]:
                _, route, requests = self._deferred.pop(key)
                route(requests)
        self._copies.run(self._threads)
        self._stored.run()
        for _, step in sorted(self._afterwards, key=lambda entry: entry[0]):
            step()
