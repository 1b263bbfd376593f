"""What one read wants of one store."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain

import numpy as np

from rollreg.columns.base import Column
from rollreg.columns.decoded.lifetime import Lifetime
from rollreg.columns.decoded.row_file import RowFile
from rollreg.columns.decoded.store import Store
from rollreg.columns.sinks import Block, Sink, redirected
from rollreg.errors import RollregError
from rollreg.spec import Rows

_SECONDS_AFTER_AN_ERROR = 10  # For which a cache that cannot be read or written is left alone.
_LARGEST_UNIT = 512 << 20  # Bytes. A larger unit is cut up, unless each row costs all of it.


class Demand:
    """Rows of a column, and the sink that wants them after the store's transforms.

    Attributes:
        column: The stored column.
        store: Where its rows are kept.
        missing: The positions of the rows that may be cached, but have not reached the sink.
        targets: The files to which decoded rows may be added, the preferred first.
    """

    def __init__(self, column: Column, store: Store, rows: Rows, sink: Sink) -> None:
        self.column, self.store, self._rows, self._sink = column, store, rows, sink
        self._cached_sink = store.back.leading_to(sink) if store.back else sink
        self._is_served = np.zeros(len(rows), bool)
        store.keys.recheck_at_times(column, rows)
        self.missing = np.flatnonzero(store.keys.usable(column, rows))
        self.targets: list[RowFile] = [store.file]
        self._keeps_single_rows = True

    def look_in(self, groups: Sequence[Lifetime]) -> None:
        """Hand on the rows that are kept for good, or for one of these groups of episodes."""
        for file in chain(*map(self.store.files_for, groups), [self.store.file]):
            self._serve(file, self.missing)

    def keep_only_for(self, group: Lifetime) -> None:
        """Keep decoded rows until a group of episodes is done. Single rows would gain nothing."""
        self.targets, self._keeps_single_rows = self.store.files_for(group), False

    def target_for(self, size: int) -> RowFile | None:
        """Return the file that has reserved room for `size` more bytes, if any could."""
        files = () if self.store.speed.is_paused else self.targets
        return next((file for file in files if not file.is_full and file.reserve(size)), None)

    def stop_writing(self) -> None:
        """Leave the disk alone for a while, after an error."""
        self.targets[0].stop_writing(_SECONDS_AFTER_AN_ERROR)

    def serve(self, units: Sequence[range]) -> list[range]:
        """Hand on the targets' rows of some units, which rise. Return those that still lack any."""
        starts, stops = np.array([(unit.start, unit.stop) for unit in units]).T

        def wanted() -> tuple[Rows, Rows]:
            rows = self._rows[self.missing]
            numbers = np.maximum(starts.searchsorted(rows, "right") - 1, 0)
            inside = (rows >= starts[numbers]) & (rows < stops[numbers])
            return self.missing[inside], numbers[inside]

        for file in self.targets:
            self._serve(file, wanted()[0])
        return [units[number] for number in np.unique(wanted()[1]).tolist()]

    def _serve(self, file: RowFile, positions: Rows) -> None:
        if not len(positions):
            return
        with ExitStack() as stack:
            try:
                descriptor = stack.enter_context(file.opened())
            except (OSError, RollregError):
                self.store.speed.pause(_SECONDS_AFTER_AN_ERROR)
                self.missing = positions[:0]
                return
            if descriptor is None:
                return
            for data, take, put in self.store.read(file, descriptor, self._rows.take(positions)):
                self._cached_sink(Block(data, take, served := positions.take(put)), None)
                self._is_served[served] = True
        self.missing = self.missing[~self._is_served.take(self.missing)]

    def units(self) -> Iterator[range]:
        """Yield the units to decode for the missing rows, rising and without overlaps."""
        stop = 0
        for row in np.sort(self._rows[self.missing]).tolist():
            if row < stop:
                continue
            try:
                unit = self._unit_of(row)
            except Exception:  # Reading the row will meet it too, and report it.
                continue
            if len(unit) > 1 or (unit and self._keeps_single_rows):
                yield range(max(unit.start, stop), unit.stop)
                stop = unit.stop

    def _unit_of(self, row: int) -> range:
        column, provenance = self.column, self.column.provenance
        if (unit := column.decoded_with(row)) is None or row not in unit:
            self.store.keys.exclude(np.array([row]))
            return range(0)
        if column.access == "episode":
            if len(unit) == 1 and provenance and provenance.episodes:
                unit = provenance.episodes.range_of(row)[1]
        else:
            most = max(1, _LARGEST_UNIT // max(column.spec.nbytes, 1))
            unit = unit[(row - unit.start) // most * most :][:most]
        return range(max(unit.start, 0), min(unit.stop, len(column)))

    def rest(self) -> tuple[Rows, Sink] | None:
        """Return the request that the column itself has to answer, if any."""
        if self._is_served.all():
            return None
        positions, front = np.flatnonzero(~self._is_served), self.store.front
        sink = redirected(self._sink, positions)
        return self._rows[positions], front.leading_to(sink) if front else sink
