"""One read of several columns, in which each file is visited once and each row decoded once."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from rollreg.columns.context import ReadContext
from rollreg.columns.memory import Copies, Memory, is_plain, memory_of
from rollreg.columns.merging import merged, without_repeats
from rollreg.columns.sinks import WORTH_A_KERNEL, Block, Buffer, Sink, is_run
from rollreg.errors import DataError
from rollreg.sources.blame import note_if_bug
from rollreg.spec import Rows, Spec
from rollreg.support.randomness import Keys

_FEW_PIECES = 4  # Visiting so many arrays one by one is as quick as a kernel that does them all.
_MANY_ROWS = 2048  # So many scattered rows gain from the kernel's prefetching, however small.
_BYTES_PER_VISIT = 1 << 20  # About what is copied in the time that Python takes to visit an array.
_MOST_GATHERED = 64 << 20  # Bytes. More are transformed in place, for the sake of memory.
_SMALL_ROW = 512  # A transform would mostly wait for scattered rows of up to so many bytes.

ReadBlocks: TypeAlias = Callable[[Mapping[str, Rows], ReadContext], Iterable[tuple[str, Block]]]


class Routable(Protocol):
    """What the plan needs of a column."""

    def _route(self, plan: ReadPlan, rows: Rows, sink: Sink, keys: Keys | None) -> None: ...


class StoredField(NamedTuple):
    """A field whose rows come from files, rather than from other columns.

    Attributes:
        owner: The column, or the group of columns that are read together.
        name: The field's name within its owner.
        spec: What its steps have to be.
        decodes: Whether reading a row costs more than a copy.
        read: Yields the blocks for the rows that are wanted of each of the owner's fields.
    """

    owner: object
    name: str
    spec: Spec
    decodes: bool
    read: ReadBlocks


class ReadPlan:
    """Collects the rows that are wanted of each column, and then reads them all.

    Attributes:
        context: The circumstances of the read.
    """

    def __init__(self, context: ReadContext) -> None:
        self.context = context
        self._copies, self._threads = Copies(), 1
        self._stored: dict[int, dict[str, tuple[StoredField, list[tuple[Rows, Sink]]]]] = {}
        self._deferred: dict[Hashable, tuple[int, Callable[[list[Any]], None], list[Any]]] = {}
        self._afterwards: list[tuple[int, Callable[[], None]]] = []

    def request(self, column: Routable, rows: Rows, sink: Sink, keys: Keys | None = None) -> None:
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
        if memory is None or not self._copy_by_kernel(memory, rows, sink):
            column._route(self, rows, sink, keys)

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

    def request_stored(self, field: StoredField, rows: Rows, sink: Sink) -> None:
        """Ask for rows of a stored field. All requests of one owner are read in one go."""
        fields = self._stored.setdefault(id(field.owner), {})
        fields.setdefault(field.name, (field, []))[1].append((rows, sink))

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
        for fields in self._stored.values():
            deliveries = {name: _Delivery(*entry) for name, entry in fields.items()}
            first = next(iter(fields.values()))[0]
            # Other fields may have the same array of rows, and a plugin may change its own.
            wanted = {name: delivery.rows.copy() for name, delivery in deliveries.items()}
            for name, block in _blocks_of(first, wanted, self.context):
                deliveries[name].accept(block)
            for delivery in deliveries.values():
                delivery.require_complete()
        for _, step in sorted(self._afterwards, key=lambda entry: entry[0]):
            step()


def _blocks_of(
    field: StoredField, wanted: Mapping[str, Rows], context: ReadContext
) -> Iterator[tuple[str, Block]]:
    """Yield the blocks of a field's owner, which is named if it turns out to have a bug."""
    try:
        yield from field.read(wanted, context)
    except Exception as error:
        note_if_bug(error, type(field.owner))
        raise


class _Delivery:
    """Hands the blocks of one stored field to the sinks that asked for them.

    Blocks come from plugins. A wrong or missing one must never pass for data, so they are
    checked here.
    """

    def __init__(self, field: StoredField, requests: Sequence[tuple[Rows, Sink]]) -> None:
        self._owner, self._spec = type(field.owner).__name__, field.spec
        request = merged(requests)
        self.rows, self._sink = without_repeats(*request) if field.decodes else request
        self._delivered: list[Rows] = []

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
