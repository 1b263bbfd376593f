"""A column that has other columns side by side."""

from collections.abc import Sequence

import numpy as np

from rollreg.columns.base import Column
from rollreg.columns.composed import Composed
from rollreg.columns.plan import ReadPlan
from rollreg.columns.sinks import Block, Buffer, Sink
from rollreg.errors import UsageError
from rollreg.spec import Rows, Spec, common_spec
from rollreg.support.randomness import Keys, derive_keys


class Joined(Composed):
    """Several columns side by side, along their last axis. A scalar counts as one value."""

    def __init__(self, columns: Sequence[Column]) -> None:
        shapes = [column.spec.shape or (1,) for column in columns]
        leads = [Spec(s[:-1], c.spec.dtype) for s, c in zip(shapes, columns, strict=True)]
        lead = common_spec(leads)
        if lead is None or any(other.shape != lead.shape for other in leads):
            found = "; ".join(str(column.spec) for column in columns)
            raise UsageError(
                f"cannot join {found}: all but the last dimension must agree, and one dtype "
                "must hold all the values. Reshape or Cast can change a field first"
            )
        widths = [shape[-1] for shape in shapes]
        width = None if None in widths else sum(filter(None, widths))
        channels = all(column.spec.channel_axis == -1 for column in columns)
        super().__init__(
            Spec((*lead.shape, width), lead.dtype, "image" if channels else "array"), columns
        )

    def route(self, plan: ReadPlan, rows: Rows, sink: Sink, keys: Keys | None) -> None:
        buffers = [Buffer(column.spec, len(rows)) for column in self._inputs]
        for number, (column, buffer) in enumerate(zip(self._inputs, buffers, strict=True)):
            own_keys = None if keys is None else derive_keys(keys, f"joined field {number}")
            plan.request(column, rows, buffer, own_keys)

        def join() -> None:
            parts = [buffer.result().astype(self.spec.dtype, copy=False) for buffer in buffers]
            data = np.concatenate([p[:, None] if p.ndim == 1 else p for p in parts], axis=-1)
            sink(Block(data, np.arange(len(rows)), np.arange(len(rows))), None)

        plan.afterwards(self.depth, join)
