"""Columns that are made of other columns. Making one reads nothing."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike

from rollreg.errors import FaultList, UsageError
from rollreg.sources.files import Bytes
from rollreg.sources.source import Source
from rollreg.spec import Rows, Spec, common_spec
from rollreg.storage.base import Access, Column
from rollreg.storage.plan import ReadPlan
from rollreg.storage.ranges import Ranges
from rollreg.storage.sinks import Block, Buffer, RaggedBuffer, Sink, Work, redirected
from rollreg.support.digest import digest
from rollreg.transforms.base import Transform


class _Derived(Column):
    def __init__(self, spec: Spec, inputs: Sequence[Column]) -> None:
        self.spec, self._inputs = spec, inputs
        self.access = max((column.access for column in inputs), key=get_args(Access).index)

    def __len__(self) -> int:
        return len(self._inputs[0])

    @abstractmethod
    def _route(self, plan: ReadPlan, rows: Rows, sink: Sink) -> None: ...

    def _parts(self, rows: Rows) -> Iterable[tuple[Column, Rows]]:
        """The rows of other columns that these rows are made from."""
        return ((column, rows) for column in self._inputs)

    def blocks(self, rows: Rows) -> Iterator[Block]:
        yield Block(self.read(rows), np.arange(len(rows)), np.arange(len(rows)))

    def files(self, rows: Rows) -> Iterable[Source]:
        return (file for column, own in self._parts(rows) for file in column.files(own))

    def check(self, rows: Rows, *, deep: bool) -> None:
        faults = FaultList()
        for column, own in self._parts(rows):
            with faults.catch():
                column.check(own, deep=deep)
        faults.raise_if_any()

    def _identity(self, rows: Rows) -> object:
        return digest([column._identity(own) for column, own in self._parts(rows)])

    def _row_cost(self) -> int:
        return sum(column._row_cost() for column in self._inputs)


class Spans(_Derived):
    """Spans of another column's rows, laid end to end. They may overlap and leave gaps."""

    def __init__(self, column: Column, starts: ArrayLike, lengths: ArrayLike) -> None:
        super().__init__(column.spec, [column])
        self._starts, sizes = np.asarray(starts, np.int64), np.asarray(lengths, np.int64)
        if (np.minimum(self._starts, sizes) < 0).any() or (
            sizes > len(column) - self._starts
        ).any():
            raise UsageError(f"a span lies outside the column's {len(column)} rows")
        self._ranges = Ranges(sizes)

    def __len__(self) -> int:
        return self._ranges.total

    def _stored(self, rows: Rows) -> Rows:
        spans, inner = self._ranges.locate(rows)
        return self._starts[spans] + inner

    def _parts(self, rows: Rows) -> Iterable[tuple[Column, Rows]]:
        return [(self._inputs[0], self._stored(rows))]

    def _route(self, plan: ReadPlan, rows: Rows, sink: Sink) -> None:
        self._inputs[0]._route(plan, self._stored(rows), sink)

    def encoded(self, rows: Rows) -> Sequence[Bytes] | None:
        return self._inputs[0].encoded(self._stored(rows))


class Chained(_Derived):
    """The rows of several columns, one column after another."""

    def __init__(self, spec: Spec, columns: Sequence[Column]) -> None:
        super().__init__(spec, columns)
        self._ranges = Ranges([len(column) for column in columns])

    def __len__(self) -> int:
        return self._ranges.total

    def _parts(self, rows: Rows) -> Iterable[tuple[Column, Rows]]:
        return ((self._inputs[i], own) for i, own, _ in self._ranges.partition(rows))

    def _route(self, plan: ReadPlan, rows: Rows, sink: Sink) -> None:
        for i, own, positions in self._ranges.partition(rows):
            column, target = self._inputs[i], redirected(sink, positions)
            same_dtype = column.spec.dtype == self.spec.dtype
            column._route(plan, own, target if same_dtype else self._widening(target))

    def _widening(self, sink: Sink) -> Sink:
        def widen(block: Block, work: Work | None) -> None:
            data, take, put = work.run(block) if work else block
            sink(Block(data[take].astype(self.spec.dtype), np.arange(len(take)), put), None)

        return widen

    def encoded(self, rows: Rows) -> Sequence[Bytes] | None:
        images: list[Bytes] = [b""] * len(rows)
        for i, own, positions in self._ranges.partition(rows):
            column = self._inputs[i]
            if column.spec.dtype != self.spec.dtype or (found := column.encoded(own)) is None:
                return None
            for position, image in zip(positions, found, strict=True):
                images[position] = image
        return images

    def _row_cost(self) -> int:
        return max(column._row_cost() for column in self._inputs)


class Mapped(_Derived):
    """A column under a transform, which runs on each block as it leaves storage."""

    def __init__(self, column: Column, transform: Transform, others: Sequence[Column]) -> None:
        super().__init__(transform.spec(column.spec), [column, *others])
        self._transform = transform

    def _route(self, plan: ReadPlan, rows: Rows, sink: Sink) -> None:
        column, *others = self._inputs
        # The other fields have to be at hand when the first block comes, so they go first.
        early = ReadPlan()
        buffers = [
            RaggedBuffer(len(rows)) if other.spec.varies else Buffer(other.spec, len(rows))
            for other in others
        ]
        for other, buffer in zip(others, buffers, strict=True):
            other._route(early, rows, buffer)
        early.run()

        def transform(block: Block, earlier: Work | None) -> None:
            block = earlier.run(block) if earlier else block
            inputs = [
                np.stack(list(b.result()[block.put])) if o.spec.varies else b.result()[block.put]
                for o, b in zip(others, buffers, strict=True)
            ]
            sink(block, Work(self._transform, inputs, self._result_for(block)))

        column._route(plan, rows, transform)

    def _result_for(self, block: Block) -> Spec:
        stored = self._inputs[0].spec
        if not stored.varies:
            return self.spec
        step = Spec(block.data.shape[1:], stored.dtype, stored.kind, stored.channels_first)
        return self._transform.spec(step)

    def _identity(self, rows: Rows) -> object:
        return self._transform, super()._identity(rows)


class Joined(_Derived):
    """Several columns side by side, along their last axis. A scalar counts as one value."""

    def __init__(self, columns: Sequence[Column]) -> None:
        shapes = [column.spec.shape or (1,) for column in columns]
        leads = [Spec(s[:-1], c.spec.dtype) for s, c in zip(shapes, columns, strict=True)]
        lead = common_spec(leads)
        if lead is None or any(other.shape != lead.shape for other in leads):
            found = "; ".join(str(column.spec) for column in columns)
            raise UsageError(
                f"cannot join {found}: all but the last dimension must agree, and one dtype "
                "must hold all the values. Reshape or Apply can change a field first"
            )
        widths = [shape[-1] for shape in shapes]
        width = None if None in widths else sum(filter(None, widths))
        channels = all(column.spec.channel_axis == -1 for column in columns)
        super().__init__(
            Spec((*lead.shape, width), lead.dtype, "image" if channels else "array"), columns
        )

    def _route(self, plan: ReadPlan, rows: Rows, sink: Sink) -> None:
        buffers = [Buffer(column.spec, len(rows)) for column in self._inputs]
        for column, buffer in zip(self._inputs, buffers, strict=True):
            column._route(plan, rows, buffer)

        def join() -> None:
            parts = [buffer.result().astype(self.spec.dtype, copy=False) for buffer in buffers]
            data = np.concatenate([p[:, None] if p.ndim == 1 else p for p in parts], axis=-1)
            sink(Block(data, np.arange(len(rows)), np.arange(len(rows))), None)

        if len(rows):
            plan.then(join)
