"""Decoding units into the cache, each about once among all threads and processes."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np

from rollreg.columns.context import ReadContext
from rollreg.columns.decoded.demand import Demand
from rollreg.columns.ranges import rows_of_spans
from rollreg.columns.stored import StoredReads
from rollreg.errors import OutputError
from rollreg.kernels.row_files import PAGE_BYTES, TAG_BYTES
from rollreg.sources.cache.claims import Claims, claims_in
from rollreg.sources.cache.entries import cache_folder
from rollreg.spec import Rows

_ROWS_AT_ONCE = 32  # Small units are decoded together. Others are claimed one by one.
_LONGEST_WAIT = 60  # Seconds. A process that has claimed a unit may have been suspended.


@dataclass
class _Job:
    """A unit, the fields that are decoded from it together, and its number among the claims."""

    unit: range
    claim: int
    demands: list[Demand] = field(default_factory=list)


def fill(demands: Sequence[Demand], context: ReadContext) -> None:
    """Add the units of the missing rows to the cache, and serve the rows, as far as that works."""
    jobs: dict[tuple[int, range], _Job] = {}
    for demand in demands:
        if not all(file.is_full for file in demand.targets):
            reader, first_claim = id(demand.column._reader()[0]), demand.store.first_claim
            for unit in demand.units():
                job = jobs.setdefault((reader, unit), _Job(unit, first_claim + unit.start))
                job.demands.append(demand)
    if not jobs:
        return
    try:
        claims = claims_in(cache_folder())
    except (OSError, OutputError):
        for demand in demands:
            demand.stop_writing()
        return
    waiting, deadline = deque(jobs.values()), time.monotonic() + _LONGEST_WAIT
    while waiting and time.monotonic() < deadline:
        if _do_some(waiting, claims, context):
            deadline = time.monotonic() + _LONGEST_WAIT
        else:
            claims.wait()  # No claim is held meanwhile, so nobody waits for this thread.


def _do_some(waiting: deque[_Job], claims: Claims, context: ReadContext) -> bool:
    """Do the first jobs that nobody else is doing. Return False if there was none."""
    units: dict[Demand, list[range]] = {}
    taken, claimed_rows = [], 0
    try:
        for _ in range(len(waiting)):
            job = waiting.popleft()
            if len(job.unit) > 1:  # Two reads seldom want one row at the same time.
                if not claims.take(job.claim, job.claim + 1):
                    waiting.append(job)
                    continue
                taken.append((job.claim, job.claim + 1))
                claimed_rows += len(job.unit)
            for demand in job.demands:
                units.setdefault(demand, []).append(job.unit)
            if claimed_rows >= _ROWS_AT_ONCE:
                break
        for demand, own in units.items():
            own.sort(key=lambda unit: unit.start)
            units[demand] = demand.serve(own) if taken else own  # Others may have added some.
        _decode({demand: own for demand, own in units.items() if own}, context)
    finally:
        claims.release(taken)
    for demand, own in units.items():
        if own:
            demand.serve(own)
    return bool(units)


def _decode(units: Mapping[Demand, Sequence[range]], context: ReadContext) -> None:
    """Decode units into the cache. After any failure, their rows are simply still missing."""
    reads, writers, start = StoredReads(context), {}, time.monotonic()
    try:
        with ExitStack() as files:
            for demand, own in units.items():
                store, rows = demand.store, _rows_of(own)
                rows = rows[store.keys.usable(demand.column, rows)]
                size = len(rows) * (store.row_bytes + TAG_BYTES) + len(own) * 2 * PAGE_BYTES
                if len(rows) and (file := demand.target_for(size)):
                    writers[demand] = writer = files.enter_context(store.writing(file, rows))
                    reads.add(store.compact or demand.column, rows, writer.sink)
            reads.run()
            decoding = time.monotonic() - start - sum(w.seconds for w in writers.values())
            for demand, writer in writers.items():
                demand.store.speed.note_decoding(decoding, len(units[demand]))
                keys, column = demand.store.keys, demand.column
                # Another thread may have excluded the rows, and then they have no keys.
                if keys.usable(column, writer.rows).all() and keys.recheck(column, writer.rows):
                    writer.commit()
    except Exception as error:
        for demand, own in units.items():
            if isinstance(error, OutputError) or type(error) in (OSError, PermissionError):
                demand.stop_writing()
            else:  # The fault may be in a row that nobody wants. If not, reading that reports it.
                demand.store.keys.exclude(_rows_of(own))


def _rows_of(units: Sequence[range]) -> Rows:
    return rows_of_spans(*np.array([(unit.start, len(unit)) for unit in units]).T)
