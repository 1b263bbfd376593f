"""Serving several requests for rows of one column by reading each row once."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rollreg.columns.ranges import Ranges, rows_of_spans
from rollreg.columns.sinks import Block, PendingTransform, Sink, transformed
from rollreg.spec import Rows


def merged(requests: Sequence[tuple[Rows, Sink]]) -> tuple[Rows, Sink]:
    """Return one request for all the rows, whose sink hands each row to the sink that wants it."""
    if len(requests) == 1:
        return requests[0]
    shares = Ranges([len(rows) for rows, _ in requests])

    def hand_out(block: Block, pending: PendingTransform | None) -> None:
        data, take, put = transformed(block, pending)
        for number, own_put, positions in shares.partition(put):
            requests[number][1](Block(data, take[positions], own_put), None)

    return np.concatenate([rows for rows, _ in requests]), hand_out


def without_repeats(rows: Rows, sink: Sink) -> tuple[Rows, Sink]:
    """Return a request for the distinct rows, whose sink gives `sink` every copy that it wants."""
    if not np.count_nonzero(rows[1:] <= rows[:-1]):
        return rows, sink
    order = rows.argsort(kind="stable")
    ordered = rows[order]
    firsts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))
    if len(firsts) == len(rows):
        return rows, sink
    copies, first_places = np.diff(firsts, append=len(rows)), order[firsts]

    def repeat(block: Block, pending: PendingTransform | None) -> None:
        data, take, put = transformed(block, pending)
        counts = copies[put]
        if not np.count_nonzero(counts > 1):
            sink(Block(data, take, first_places[put]), None)
            return
        sink(Block(data, take.repeat(counts), order[rows_of_spans(firsts[put], counts)]), None)

    return ordered[firsts], repeat
