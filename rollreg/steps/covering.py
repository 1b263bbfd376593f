"""Columns in which each row sums up a run of another column's rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from rollreg.columns.base import Column
from rollreg.columns.ranges import rows_of_spans
from rollreg.columns.sinks import Block
from rollreg.errors import UsageError
from rollreg.sources.source import Source
from rollreg.spec import Array, Rows, is_float


class Cover(NamedTuple):
    """The stored rows that each new step covers.

    Attributes:
        firsts: The first of them. For a step that covers none, it is the step's own row.
        counts: How many there are.
    """

    firsts: Rows
    counts: Rows

    @classmethod
    def of_following(cls, rows: Rows, lengths: Rows, stops: Rows) -> Cover:
        """Cover the rows from a step's own up to the next step's, or up to its episode's stop."""
        ends = np.roll(rows, -1)
        ends[lengths.cumsum()[lengths > 0] - 1] = stops[lengths > 0]
        return cls(rows, ends - rows)

    @classmethod
    def of_preceding(cls, rows: Rows, lengths: Rows) -> Cover:
        """Cover the rows after the previous step's, up to and including a step's own."""
        firsts, starts = np.roll(rows, 1) + 1, (lengths.cumsum() - lengths)[lengths > 0]
        firsts[starts] = rows[starts]
        return cls(np.minimum(firsts, rows), rows + 1 - firsts)


class Reduced(Column):
    """A column whose row i is the sum, the product or the largest of the rows that it covers.

    A row that covers none is 0, or for a product 1.

    Args:
        column: The stored rows.
        cover: Which of them each new row covers.
        operation: How they are combined. "end" is "any", for a flag that has to stay raised.
        held: Positions on the last axis that take the first covered row's value instead.
    """

    def __init__(
        self,
        column: Column,
        cover: Cover,
        operation: Literal["sum", "product", "any", "end"],
        held: Sequence[int] = (),
    ) -> None:
        self._column, self._cover, self._operation, self._held = column, cover, operation, [*held]
        self.spec, self.access = column.spec, column.access
        if self.spec.kind == "text":
            raise UsageError("cannot resample an action that is text: make it an action:target")
        if operation == "sum" and not is_float(self.spec.dtype):  # A narrow integer would overflow.
            self.spec = replace(self.spec, dtype=np.dtype(np.int64))

    def __len__(self) -> int:
        return len(self._cover.counts)

    def _stored_rows(self, rows: Rows) -> Rows:
        """Return the covered rows, and its own for a step that covers none."""
        return rows_of_spans(self._cover.firsts[rows], np.maximum(self._cover.counts[rows], 1))

    def blocks(self, rows: Rows) -> Iterator[Block]:
        counts, stored = self._cover.counts[rows], self._column.read(self._stored_rows(rows))
        starts = np.maximum(counts, 1).cumsum() - np.maximum(counts, 1)
        if self._operation == "end":
            _require_no_reset(stored.reshape(-1) != 0, starts)
        combine = {"sum": np.add, "product": np.multiply}.get(self._operation, np.maximum)
        wide = stored.astype(np.float64 if is_float(stored.dtype) else np.int64)
        values = combine.reduceat(wide, starts).astype(self.spec.dtype)
        values[counts == 0] = self._operation == "product"
        if self._held:
            held = (..., self._held) if self.spec.shape else ...
            values[held] = stored[starts][held]
        yield Block(values, np.arange(len(rows)), np.arange(len(rows)))

    def files(self, rows: Rows) -> Iterable[Source]:
        return self._column.files(self._stored_rows(rows))

    def check(self, rows: Rows, *, deep: bool) -> None:
        self._column.check(self._stored_rows(rows), deep=deep)

    def verify_checksums(self, rows: Rows) -> None:
        self._column.verify_checksums(self._stored_rows(rows))

    def decoded_with(self, row: int) -> None:
        """Keep nothing: the stored rows' own unit of decoding has another numbering."""

    def fingerprint(self, rows: Rows) -> object:
        stored = self._column.fingerprint(self._stored_rows(rows))
        return self._operation, self._held, self._cover.counts[rows], stored


def _require_no_reset(flags: Array, starts: Rows) -> None:
    """Refuse runs of flags, which begin at `starts`, in which a raised one is lowered again."""
    if len(np.setdiff1d(np.flatnonzero(flags[:-1] & ~flags[1:]) + 1, starts)):
        raise UsageError(
            "an episode goes on after a raised end, so a resampled step would span a reset: call "
            "cut_episodes() before resample"
        )
