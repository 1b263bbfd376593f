"""Reading rows of several columns into the arrays of a batch."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rollreg.columns.base import Column
from rollreg.columns.composed import costliest, row_cost
from rollreg.columns.context import ReadContext
from rollreg.columns.plan import ReadPlan
from rollreg.columns.sinks import Buffer, MixedShapesError, Sink, redirected
from rollreg.errors import DataError
from rollreg.spec import Array, Batch, Rows, padding_value
from rollreg.steps.table import EpisodeTable
from rollreg.support.names import abridged
from rollreg.support.randomness import Keys
from rollreg.support.threads import run_in_threads

# The bytes that are worth a thread with a plan of its own. Copying is so quick that such threads
# mostly wait for the GIL, so for smaller copies only the kernels' work is shared out.
_DECODED_PER_THREAD, _COPIED_PER_THREAD = 4 << 20, 64 << 20


class FieldRows(NamedTuple):
    """The rows of a column that one field of a batch is made of.

    Attributes:
        column: Where the rows are.
        rows: (samples,), or (samples, steps) for windows.
        real: False where a row is to be zeros or empty text, in the same shape. None for all real.
        keys: For each sample, the key from which the column's random transforms draw.
    """

    column: Column
    rows: Rows
    real: Array | None = None
    keys: Keys | None = None

    def only(self, samples: slice) -> FieldRows:
        """Return the rows of some of the samples."""
        real = None if self.real is None else self.real[samples]
        keys = None if self.keys is None else self.keys[samples]
        return FieldRows(self.column, self.rows[samples], real, keys)


class Destination(NamedTuple):
    """Some places in the arrays of a larger batch, into which a read can write directly.

    Attributes:
        arrays: The larger batch's array for some or all of the fields.
        places: For each sample of the read, its place in those arrays.
    """

    arrays: Mapping[str, Array]
    places: Rows


def read_fields(
    fields: Mapping[str, FieldRows],
    table: EpisodeTable,
    episodes: Rows,
    context: ReadContext,
    into: Destination | None = None,
) -> Batch:
    """Read a batch.

    Args:
        fields: The rows of each field.
        table: The episodes, which errors name.
        episodes: For each sample, the position of its episode in the table.
        context: The circumstances of the read.
        into: Where to write some of the fields. Those are left out of the result.
    """
    batch: Batch = {}
    targets: dict[str, _Target] = {}
    for name, field in fields.items():
        spec = field.column.spec
        if into is not None and name in into.arrays:
            targets[name] = _Target(into.arrays[name], into.places)
        elif not spec.varies:
            batch[name] = context.allocate((*field.rows.shape, *spec.fixed_shape), spec.dtype)
            targets[name] = _Target(batch[name], None)
    threads = context.threads()
    shares = (
        _shares(fields, episodes, threads) if threads > 1 and len(targets) == len(fields) else []
    )
    try:
        if len(shares) > 1:
            run_in_threads(lambda share: _read_share(fields, targets, share, context), shares)
            return batch
        varying = _read(fields, targets, context, threads)
    except MixedShapesError:
        raise _mixed_shapes(fields, table, episodes) from None
    except DataError as error:
        if len(episodes) and (episodes == episodes[0]).all():
            error.locate(episode=table.ids[episodes[0]])
        raise
    batch |= varying
    return {name: batch[name] for name in fields if name in batch} if varying else batch


class _Target(NamedTuple):
    """The array for a field, and the place of each sample in it: by default, the same position."""

    array: Array
    places: Rows | None


def _shares(fields: Mapping[str, FieldRows], episodes: Rows, threads: int) -> list[slice]:
    """Return the samples that each thread should read, or none if one thread is best."""
    access = costliest(field.column.access for field in fields.values())
    cost = sum(field.rows.size * row_cost(field.column) for field in fields.values())
    per_thread = _COPIED_PER_THREAD if access == "direct" else _DECODED_PER_THREAD
    count = min(len(episodes), cost // per_thread, threads)
    if count < 2:
        return []
    cuts = np.arange(1, count) * len(episodes) // count
    if access == "episode":  # Two threads would both decode an episode that is cut in two.
        changes = np.flatnonzero(np.diff(episodes, append=-1)) + 1
        cuts = changes[changes.searchsorted(cuts)]
    return [slice(a, b) for a, b in pairwise([0, *cuts, len(episodes)]) if a < b]


def _read_share(
    fields: Mapping[str, FieldRows],
    targets: Mapping[str, _Target],
    share: slice,
    context: ReadContext,
) -> None:
    own_fields = {name: field.only(share) for name, field in fields.items()}
    own_targets = {
        name: _Target(array[share], None) if places is None else _Target(array, places[share])
        for name, (array, places) in targets.items()
    }
    _read(own_fields, own_targets, context, 1)


def _read(
    fields: Mapping[str, FieldRows],
    targets: Mapping[str, _Target],
    context: ReadContext,
    threads: int,
) -> Batch:
    """Fill the targets, and return the fields that have none since their shape varies."""
    plan, varying = ReadPlan(context), {}
    buffers = {
        name: _request(plan, field, targets.get(name), threads) for name, field in fields.items()
    }
    plan.run()
    for name, field in fields.items():
        buffer = buffers[name]
        steps = buffer.result()
        if field.real is not None and not field.real.all():
            missing = np.flatnonzero(~field.real)
            places = missing if buffer.put is None else buffer.put[missing]
            steps[places] = padding_value(steps.dtype)
        if name not in targets:
            varying[name] = steps.reshape(*field.rows.shape, *steps.shape[1:])
    return varying


def _request(plan: ReadPlan, field: FieldRows, target: _Target | None, threads: int) -> Buffer:
    """Ask the plan for a field's rows. The steps of a window are read as so many rows."""
    column, rows, real, keys = field
    out, put = target or (None, None)
    if rows.ndim > 1:
        window = rows.shape[1]
        rows, keys = rows.reshape(-1), None if keys is None else keys.repeat(window)
        out = None if out is None else out.reshape(len(out) * window, *out.shape[2:])
        put = None if put is None else (put[:, None] * window + np.arange(window)).reshape(-1)
    sink: Sink
    sink = buffer = Buffer(column.spec, len(rows), out, put, threads)
    # Where the shape varies, even a window of nothing but padding has to be read to learn its own.
    if real is not None and out is not None and not real.all():
        wanted = np.flatnonzero(real)
        rows, keys = rows[wanted], None if keys is None else keys[wanted]
        sink = redirected(sink, wanted)
    plan.request(column, rows, sink, keys)
    return buffer


def _mixed_shapes(
    fields: Mapping[str, FieldRows], table: EpisodeTable, episodes: Rows
) -> DataError:
    """Return the error that says which episodes differ in shape, by reading a step of each."""
    distinct, firsts = np.unique(episodes, return_index=True)
    for name, field in fields.items():
        shapes: dict[tuple[int, ...], list[str]] = {}
        for episode, first in (
            zip(distinct, firsts, strict=True) if field.column.spec.varies else ()
        ):
            shape = field.column.read(np.ravel(field.rows[first])[:1]).shape[1:]
            shapes.setdefault(shape, []).append(repr(table.ids[episode]))
        if len(shapes) > 1:
            found = "; ".join(f"{shape} in {abridged(ids)}" for shape, ids in shapes.items())
            advice = "Leave the field out, map it to one shape, or filter the episodes"
            return DataError(
                f"one batch cannot hold episodes' shapes: {found}. {advice}", field=name
            )
    return DataError("a field's shape varies within an episode, or among those that it joins")
