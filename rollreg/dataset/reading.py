"""Turning (episode, step) pairs into arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from rollreg.dataset.recycling import Recycler
from rollreg.dataset.table import EpisodeTable
from rollreg.dataset.windows import Field
from rollreg.errors import DataError
from rollreg.spec import Array, Rows
from rollreg.storage.plan import ReadPlan
from rollreg.storage.sinks import Buffer, MixedShapesError, Sink, redirected
from rollreg.support.names import abridged
from rollreg.support.threads import side_by_side, spare_cpus

Batch: TypeAlias = dict[str, Array]
Allocate: TypeAlias = Callable[[tuple[int, ...], np.dtype[Any]], Array]

# What is worth a thread that routes its own samples. A copy is so quick that such threads mostly
# wait for the GIL, so below this it is only the kernels that are shared out.
_DECODED_PER_THREAD, _COPIED_PER_THREAD = 4 << 20, 64 << 20
# For reads outside a loader, which has memory of its own. At most 64 MB lie idle here.
_RECYCLED = Recycler(spare=4, largest=16 << 20)


def sample_cost(fields: Mapping[str, Field]) -> int:
    """About how many bytes are handled to read one sample."""
    return sum(
        field.column._row_cost() * (1 if field.offsets is None else len(field.offsets))
        for field in fields.values()
    )


def read_samples(
    fields: Mapping[str, Field],
    table: EpisodeTable,
    episodes: Rows,
    steps: Rows,
    *,
    allocate: Allocate = _RECYCLED,
    threads: bool = True,
) -> Batch:
    """Read the samples that are anchored at these steps of these episodes."""
    specs = {name: field.spec for name, field in fields.items()}
    outs = {
        name: allocate((len(steps), *spec.fixed_shape), spec.dtype)
        for name, spec in specs.items()
        if not spec.varies
    }

    def read(part: slice, threads: bool = False) -> Batch:
        own = {name: out[part] for name, out in outs.items()}
        return _read_into(fields, table, episodes[part], steps[part], own, threads)

    try:
        parts = _shares(fields, episodes) if threads and len(outs) == len(fields) else []
        if len(parts) < 2:
            return read(slice(None), threads) | outs
        side_by_side(read, parts)
    except DataError as error:
        if len(episodes) and (episodes == episodes[0]).all():
            error.locate(episode=table.ids[episodes[0]])
        raise
    return outs


def _shares(fields: Mapping[str, Field], episodes: Rows) -> list[slice]:
    """The samples that each thread reads."""
    accesses = {field.column.access for field in fields.values()}
    least = _COPIED_PER_THREAD if accesses == {"direct"} else _DECODED_PER_THREAD
    worthwhile = min(len(episodes), len(episodes) * sample_cost(fields) // least)
    if worthwhile < 2:
        return []
    count = min(worthwhile, spare_cpus())
    cuts = np.arange(1, count) * len(episodes) // count
    if "episode" in accesses:
        changes = np.flatnonzero(np.diff(episodes, append=-1)) + 1
        cuts = changes[changes.searchsorted(cuts)]
    return [slice(a, b) for a, b in pairwise([0, *cuts, len(episodes)]) if a < b]


def _read_into(
    fields: Mapping[str, Field],
    table: EpisodeTable,
    episodes: Rows,
    steps: Rows,
    outs: Batch,
    threads: bool,
) -> Batch:
    plan, reads = ReadPlan(), {}
    starts, lengths = table.starts[episodes], table.lengths[episodes]
    try:
        for name, field in fields.items():
            reads[name] = _FieldRead(field, starts, lengths, steps, outs.get(name), threads)
            reads[name].route(plan)
        plan.run()
    except MixedShapesError:
        raise _mixed_shapes(fields, table, episodes) from None
    return {name: read.result() for name, read in reads.items()}


class _FieldRead:
    """One field's share of a read. A window's steps are read as so many rows."""

    def __init__(
        self,
        field: Field,
        starts: Rows,
        lengths: Rows,
        steps: Rows,
        out: Array | None,
        threads: bool,
    ) -> None:
        self._column, self._lead = field.column, steps.shape
        self._real: Array | None = None
        if field.offsets is None:
            self._rows = starts + steps
        else:
            wanted = steps[:, None] + field.offsets
            within = wanted if field.pad == "drop" else wanted.clip(0, lengths[:, None] - 1)
            self._rows, self._lead = (starts[:, None] + within).reshape(-1), wanted.shape
            if field.pad == "zero":
                self._real = (within == wanted).reshape(-1)
        spec = self._column.spec
        flat = None if out is None else out.reshape(len(self._rows), *spec.fixed_shape)
        self._buffer = Buffer(spec, len(self._rows), flat, threads=threads)

    def route(self, plan: ReadPlan) -> None:
        rows = self._rows
        sink: Sink = self._buffer
        # Where the shape varies, even a window of nothing but padding has to learn its own.
        if self._real is not None and not self._column.spec.varies:
            rows, sink = rows[self._real], redirected(sink, np.flatnonzero(self._real))
        self._column._route(plan, rows, sink)

    def result(self) -> Array:
        rows = self._buffer.result()
        if self._real is not None:
            rows[~self._real] = "" if rows.dtype.hasobject else 0
        return rows.reshape(*self._lead, *rows.shape[1:])


def _mixed_shapes(fields: Mapping[str, Field], table: EpisodeTable, episodes: Rows) -> DataError:
    """Find out which episodes differ, by reading a step of each."""
    for name, field in fields.items():
        shapes: dict[tuple[int, ...], list[str]] = {}
        for episode in np.unique(episodes) if field.spec.varies else ():
            shape = field.column.read([table.starts[episode]]).shape[1:]
            shapes.setdefault(shape, []).append(repr(table.ids[episode]))
        if len(shapes) > 1:
            found = "; ".join(f"{shape} in {abridged(ids)}" for shape, ids in shapes.items())
            advice = "Leave the field out, map it to one shape, or filter the episodes"
            return DataError(
                f"one batch cannot hold episodes' shapes: {found}. {advice}", field=name
            )
    return DataError("a field's shape varies within an episode, or among those that it joins")
