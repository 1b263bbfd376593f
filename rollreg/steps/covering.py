"""Columns in which each row sums up a run of another column's rows."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from rollreg.columns.base import Column
from rollreg.columns.composed import Composed
from rollreg.columns.plan import ReadPlan
from rollreg.columns.ranges import rows_of_spans
from rollreg.columns.sinks import Block, Buffer, Sink
from rollreg.errors import UsageError
from rollreg.spec import Array, Rows, is_float
from rollreg.support.randomness import Keys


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


class Covering(Composed):
    """A column in which each row is computed from a run of consecutive rows of one other."""

    @abstractmethod
    def _runs(self, rows: Rows) -> Cover:
        """Return the run of each of these rows. None is empty."""

    @abstractmethod
    def _combine(self, rows: Rows, stored: Array, counts: Rows) -> Array:
        """Return the values of these rows, from their runs of `counts` rows laid end to end."""

    def _sources(self, rows: Rows) -> Iterable[tuple[Column, Rows]]:
        return [(self._inputs[0], rows_of_spans(*self._runs(rows)))]

    def route(self, plan: ReadPlan, rows: Rows, sink: Sink, keys: Keys | None) -> None:
        (firsts, counts), (column,) = self._runs(rows), self._inputs
        stored = rows_of_spans(firsts, counts)
        buffer = Buffer(column.spec, len(stored))
        plan.request(column, stored, buffer, None if keys is None else keys.repeat(counts))

        def combine() -> None:
            positions = np.arange(len(rows))
            sink(Block(self._combine(rows, buffer.result(), counts), positions, positions), None)

        plan.afterwards(self.depth, combine)


class Reduced(Covering):
    """A column whose row i is the sum, the product or the largest of the rows that it covers.

    A row that covers none is 0, or for a product 1.

    Args:
        column: The stored rows.
        cover: Which of them each new row covers.
        operation: How they are combined. "end" is "any", for a flag that has to stay raised.
            "start" is "any", for a flag that only the first of them may have.
        held: Positions on the last axis that take the first covered row's value instead.
    """

    def __init__(
        self,
        column: Column,
        cover: Cover,
        operation: Literal["sum", "product", "any", "end", "start"],
        held: Sequence[int] = (),
    ) -> None:
        spec = column.spec
        if spec.kind == "text":
            raise UsageError("cannot resample an action that is text: make it an action:target")
        if operation == "sum" and not is_float(spec.dtype):  # A narrow integer would overflow.
            spec = replace(spec, dtype=np.dtype(np.int64))
        super().__init__(spec, [column])
        self._cover, self._operation, self._held = cover, operation, list(held)

    def __len__(self) -> int:
        return len(self._cover.counts)

    def _runs(self, rows: Rows) -> Cover:
        return Cover(self._cover.firsts[rows], np.maximum(self._cover.counts[rows], 1))

    def _combine(self, rows: Rows, stored: Array, counts: Rows) -> Array:
        starts = counts.cumsum() - counts
        if self._operation in ("end", "start"):
            flags = stored.reshape(-1) != 0
            after_ends = np.append(False, flags[:-1] & ~flags[1:])
            _require_no_reset(after_ends if self._operation == "end" else flags, starts)
        combine = {"sum": np.add, "product": np.multiply}.get(self._operation, np.maximum)
        wide = stored.astype(np.float64 if is_float(stored.dtype) else np.int64)
        values: Array = combine.reduceat(wide, starts).astype(self.spec.dtype)
        values[self._cover.counts[rows] == 0] = self._operation == "product"
        if self._held:
            held = (..., self._held) if self.spec.shape else ...
            values[held] = stored[starts][held]
        return values

    def fingerprint(self, rows: Rows) -> object:
        return self._operation, self._held, self._cover.counts[rows], super().fingerprint(rows)


def _require_no_reset(is_first: Array, starts: Rows) -> None:
    """Refuse runs of rows, which begin at `starts`, within which a new episode begins."""
    if len(np.setdiff1d(np.flatnonzero(is_first), starts)):
        raise UsageError(
            "an episode goes on after a raised end, so a resampled step would span a reset: call "
            "cut_episodes() before resample"
        )
