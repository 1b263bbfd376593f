"""Serving a read from the decoded cache, after adding the units that it lacks."""

from __future__ import annotations

import time
from collections.abc import Sequence

from rollreg.columns.base import Column
from rollreg.columns.context import ReadContext
from rollreg.columns.decoded.demand import Demand
from rollreg.columns.decoded.filling import fill
from rollreg.columns.decoded.store import Store, store_of
from rollreg.columns.decoded.usage import is_turned_off
from rollreg.columns.merging import merged, without_repeats
from rollreg.columns.sinks import Buffer, Sink, Transforming
from rollreg.columns.stored import StoredReads
from rollreg.errors import OutputError
from rollreg.sources.cache.entries import cache_folder
from rollreg.sources.cache.eviction import cache_limit
from rollreg.spec import Rows

# With a shuffle buffer, data is kept for good only if that leaves room for the groups of others.
_SHARE_FOR_WHOLE_DATASETS = 0.5
_LARGE_STORE = 2 << 30


class CachedReads(StoredReads):
    """Reads stored rows through the decoded cache. What that cannot give comes from the columns."""

    def __init__(self, context: ReadContext) -> None:
        super().__init__(context)
        self._requests: dict[Store, tuple[Column, list[tuple[Rows, Sink]]]] = {}
        self._uncached: list[tuple[Store, int]] = []  # With how many rows are read around each.

    def add(self, column: Column, rows: Rows, sink: Sink) -> None:
        front = sink.front if isinstance(sink, Transforming) else None
        store = None if column.access == "direct" or is_turned_off() else store_of(column, front)
        if store is None or store.speed.is_paused:
            self._uncached += [(store, len(rows))] if store else []
            super().add(column, rows, sink)
        else:
            rest = sink.after_front() if isinstance(sink, Transforming) else sink
            self._requests.setdefault(store, (column, []))[1].append((rows, rest))

    def run(self) -> None:
        demands = []
        for store, (column, requests) in self._requests.items():
            request = merged(requests)
            request = request if store.has_small_rows else without_repeats(*request)
            demands.append(Demand(column, store, *request))
        self._serve(demands)
        for demand in demands:
            if rest := demand.rest():
                super().add(demand.column, *rest)
                self._uncached.append((demand.store, len(rest[0])))
        start = time.monotonic()
        super().run()
        for store, count in self._uncached:
            store.speed.note_decoding(time.monotonic() - start, count)

    def _serve(self, demands: Sequence[Demand]) -> None:
        use = self._context.decoded
        groups = use.groups if use else ()
        for demand in demands:
            demand.look_in(groups)
        if not (lacking := [demand for demand in demands if len(demand.missing)]):
            return
        if use and groups:
            use.sizes.update({id(demand.store): demand.store.full_size for demand in demands})
            if not _fits_into_cache(sum(list(use.sizes.values()))):
                for demand in lacking:
                    demand.keep_only_for(groups[-1])
        if use and use.is_first_epoch:
            lacking = [demand for demand in lacking if not self._can_wait(demand.store)]
        fill(lacking, self._context)

    def _can_wait(self, store: Store) -> bool:
        """Return whether rows are only worth keeping once a loader has begun a second epoch.

        That is so where hardly any decoding is wasted, and writing would slow the epoch down:
        beside downloads, or because it is gigabytes of rows that are otherwise only copied.
        """
        if store.keys.is_remote and store.unit_rows == 1:
            return True
        is_only_copied = all(isinstance(sink, Buffer) for _, sink in self._requests[store][1])
        is_large = store.front is None and store.full_size > _LARGE_STORE
        return is_only_copied and is_large and store.unit_rows <= 2


def _fits_into_cache(size: int) -> bool:
    try:
        return size <= cache_limit(cache_folder()) * _SHARE_FOR_WHOLE_DATASETS
    except (OSError, OutputError):
        return False
