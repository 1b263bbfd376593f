"""Columns under transforms, which run on each block as it leaves storage."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import takewhile
from operator import not_
from typing import NamedTuple

import numpy as np

from rollreg.columns.base import Column
from rollreg.columns.chains import Chain
from rollreg.columns.composed import Composed, random_stages
from rollreg.columns.merging import merged, without_repeats
from rollreg.columns.plan import ReadPlan
from rollreg.columns.sinks import Buffer, RaggedBuffer, Sink, redirected
from rollreg.spec import Array, Rows
from rollreg.support.randomness import Keys, derive_keys
from rollreg.transforms.base import Transform
from rollreg.transforms.fusing import costs_about_a_copy


def mapped(
    field: str, column: Column, transform: Transform, others: Sequence[Column] = ()
) -> Column:
    """Return a column under one more transform, which joins the chain that it is under already.

    Args:
        field: The name of the field, for errors.
        column: The steps to transform.
        transform: What to do to each.
        others: The columns of the fields that `transform.reads` names.

    Raises:
        UsageError: The transform does not fit the column's steps.
    """
    if others:
        return _MappedWithOthers(field, column, transform, others)
    if isinstance(column, _Mapped):
        return _Mapped(field, column._inputs[0], (*column._stages, transform))
    return _Mapped(field, column, (transform,))


class _Request(NamedTuple):
    column: _Mapped
    rows: Rows
    sink: Sink
    keys: Keys | None

    def only(self, positions: Rows) -> _Request:
        keys = None if self.keys is None else self.keys[positions]
        return _Request(self.column, self.rows[positions], redirected(self.sink, positions), keys)


class _Mapped(Composed):
    """A column under a chain of transforms.

    Where a read wants a row several times, the transforms up to the first random one run once.
    """

    def __init__(self, field: str, column: Column, stages: tuple[Transform, ...]) -> None:
        self._stages, self._chain = stages, Chain(field, column.spec, stages, random_stages(column))
        super().__init__(self._chain.result, [column])
        draws = [self._random_stages, *(stage.key_count for stage in stages)]
        self._random_stages = sum(draws)
        # How many stages at the front of the chain give the same result for a row every time.
        self._repeatable = len(list(takewhile(not_, draws))[1:])
        self._runs_slow_transforms |= not all(map(costs_about_a_copy, stages))
        self._halves: dict[int, tuple[Chain, Chain]] = {}

    def fingerprint(self, rows: Rows) -> object:
        return self._stages, super().fingerprint(rows)

    def route(self, plan: ReadPlan, rows: Rows, sink: Sink, keys: Keys | None) -> None:
        if keys is None and self._random_stages:
            keys = plan.context.sample_keys(len(rows))
        request = _Request(self, rows, sink, keys)
        if all(map(costs_about_a_copy, self._stages[: self._repeatable])):
            _route_alone(plan, request)
        else:
            same_start = id(self._inputs[0]), id(self._stages[0])
            plan.defer(same_start, self.depth, request, partial(_route_together, plan))

    def _divided(self, count: int) -> tuple[Chain, Chain]:
        """Return the chain of the first `count` stages, and that of the others."""
        if count not in self._halves:
            field = self._chain.field
            front = Chain(field, self._inputs[0].spec, self._stages[:count])
            self._halves[count] = front, Chain(field, front.result, self._stages[count:])
        return self._halves[count]


def _route_alone(plan: ReadPlan, request: _Request) -> None:
    column, rows, sink, keys = request
    plan.request(column._inputs[0], rows, column._chain.leading_to(sink, keys), keys)


def _route_together(plan: ReadPlan, requests: list[_Request]) -> None:
    """Route requests whose chains start alike, so that a repeated row goes through that once."""
    ordered = np.sort(np.concatenate([request.rows for request in requests]))
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(repeated):
        for request in requests:
            _route_alone(plan, request)
        return
    common, shared = _common_stages([request.column for request in requests]), []
    for request in requests:
        is_repeated = (
            repeated.take(repeated.searchsorted(request.rows), mode="clip") == request.rows
        )
        # The other rows take the whole chain in one pass, straight into the batch.
        _route_alone(plan, request.only(np.flatnonzero(~is_repeated)))
        column, rows, sink, keys = request.only(np.flatnonzero(is_repeated))
        shared.append((rows, column._divided(common)[1].leading_to(sink, keys)))
    rows, sink = without_repeats(*merged(shared))
    first = requests[0].column
    plan.request(first._inputs[0], rows, first._divided(common)[0].leading_to(sink))


def _common_stages(columns: Sequence[_Mapped]) -> int:
    """Return how many stages at the front of the columns' chains are the same, and not random."""
    count = min(column._repeatable for column in columns)
    differing = (i for i in range(count) if len({id(c._stages[i]) for c in columns}) > 1)
    return next(differing, count)


class _MappedWithOthers(Composed):
    """A column under a transform that also reads other fields, such as a mask."""

    def __init__(
        self, field: str, column: Column, transform: Transform, others: Sequence[Column]
    ) -> None:
        self._transform = transform
        self._chain = Chain(field, column.spec, [transform], random_stages(column))
        super().__init__(self._chain.result, [column, *others])
        self._random_stages += transform.key_count
        self._runs_slow_transforms = True

    def fingerprint(self, rows: Rows) -> object:
        return self._transform, super().fingerprint(rows)

    def route(self, plan: ReadPlan, rows: Rows, sink: Sink, keys: Keys | None) -> None:
        column, *others = self._inputs
        if keys is None and self._random_stages:
            keys = plan.context.sample_keys(len(rows))
        # The other fields have to be at hand when the first block comes, so they are read first.
        early = ReadPlan(plan.context)
        buffers = [
            RaggedBuffer(len(rows)) if other.spec.varies else Buffer(other.spec, len(rows))
            for other in others
        ]
        for name, other, buffer in zip(self._transform.reads, others, buffers, strict=True):
            early.request(other, rows, buffer, None if keys is None else derive_keys(keys, name))
        early.run()

        def other_fields(positions: Rows) -> list[Array]:
            chosen = [buffer.result()[positions] for buffer in buffers]
            pairs = zip(others, chosen, strict=True)
            return [np.stack(list(steps)) if other.spec.varies else steps for other, steps in pairs]

        plan.request(column, rows, self._chain.leading_to(sink, keys, other_fields), keys)
