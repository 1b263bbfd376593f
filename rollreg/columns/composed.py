"""The base of columns that are made of other columns, and questions about any column."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike

from rollreg.columns.base import Access, Column
from rollreg.columns.context import ONE_THREAD
from rollreg.columns.plan import ReadPlan, Routing
from rollreg.columns.sinks import Block, Buffer
from rollreg.errors import DataError, FaultList
from rollreg.kernels.arguments import indices
from rollreg.sources.source import Source
from rollreg.spec import Array, Rows, Spec
from rollreg.support.digest import digest


class Composed(Routing, Column):
    """A column whose rows are made from rows of other columns. Making one reads nothing."""

    def __init__(self, spec: Spec, inputs: Sequence[Column]) -> None:
        self.spec, self._inputs = spec, inputs
        self.access = costliest(column.access for column in inputs)
        self.depth: int = 1 + max(c.depth if isinstance(c, Composed) else 0 for c in inputs)
        self._row_cost = sum(map(row_cost, inputs))
        self._random_stages = max(map(random_stages, inputs))
        self._runs_slow_transforms = any(map(runs_slow_transforms, inputs))

    def __len__(self) -> int:
        return len(self._inputs[0])

    def read(self, rows: ArrayLike) -> Array:
        wanted, plan = indices(rows, len(self)), ReadPlan(ONE_THREAD)
        plan.request(self, wanted, buffer := Buffer(self.spec, len(wanted)))
        plan.run()
        return buffer.result()

    def _sources(self, rows: Rows) -> Iterable[tuple[Column, Rows]]:
        """Return the rows of other columns that these rows are made from."""
        return ((column, rows) for column in self._inputs)

    def blocks(self, rows: Rows) -> Iterator[Block]:
        yield Block(self.read(rows), np.arange(len(rows)), np.arange(len(rows)))

    def files(self, rows: Rows) -> Iterable[Source]:
        return (file for column, own in self._sources(rows) for file in column.files(own))

    def check(self, rows: Rows, *, deep: bool) -> None:
        faults = FaultList()
        for column, own in self._sources(rows):
            with faults.catch():
                column.check(own, deep=deep)
        faults.raise_if_any()

    def verify_checksums(self, rows: Rows) -> None:
        for column, own in self._sources(rows):
            column.verify_checksums(own)

    def fingerprint(self, rows: Rows) -> object:
        return digest([column.fingerprint(own) for column, own in self._sources(rows)])


def costliest(accesses: Iterable[Access]) -> Access:
    """Return the kind of access that costs most, or "direct" if there are none."""
    return max(accesses, key=get_args(Access).index, default="direct")


def row_cost(column: Column) -> int:
    """Return about how many bytes are handled to read one row."""
    return column._row_cost if isinstance(column, Composed) else column.spec.nbytes


def random_stages(column: Column) -> int:
    """Return how many random transforms a row goes through. With none, it always reads the same."""
    return column._random_stages if isinstance(column, Composed) else 0


def runs_slow_transforms(column: Column) -> bool:
    """Return whether a row goes through a transform that may cost more than copying it."""
    return isinstance(column, Composed) and column._runs_slow_transforms


def is_remote(column: Column) -> bool:
    """Return whether some of a column's files are on a server, judging by their first rows."""
    for stored in filter(len, stored_columns(column)):
        with suppress(DataError):  # Reading will meet it too, and report it.
            if any(file.is_remote for file in stored.files(np.zeros(1, np.int64))):
                return True
    return False


def stored_columns(column: Column) -> Iterator[Column]:
    """Yield the columns at the bottom of a column, which read from files or memory."""
    if not isinstance(column, Composed):
        yield column
        return
    for inner in column._inputs:
        yield from stored_columns(inner)
