"""Where blocks go: through any transforms, into the arrays of a batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from rollreg import kernels
from rollreg.errors import DataError
from rollreg.kernels.arguments import indices
from rollreg.spec import Array, Rows, Spec
from rollreg.support.threads import side_by_side, spare_cpus
from rollreg.transforms.base import Transform

_BYTES_PER_THREAD = 2 << 20  # Less is copied before a thread has started.
_WORTH_A_KERNEL = 1 << 16  # Less is copied before its arguments are checked.


class Block(NamedTuple):
    """Some of the rows that were asked for: `data[take[i]]` is the `put[i]`-th of them.

    A mapped file yields itself whole, so that a kernel gathers as it computes. A compressed one
    yields a few inflated rows at a time, so that a kernel reduces them as they stream.
    """

    data: Array
    take: Rows
    put: Rows


class Work(NamedTuple):
    """A transform that has yet to run on a block, with the rows of the other fields it reads."""

    transform: Transform
    others: Sequence[Array]
    result: Spec

    def run(self, block: Block) -> Block:
        """Compute the block into an array of its own."""
        rows = np.arange(len(block.take))
        out = np.empty((len(rows), *self.result.fixed_shape), self.result.dtype)
        self.transform.apply(block.data, block.take, out, rows, *self.others)
        return Block(out, rows, block.put)


Sink: TypeAlias = Callable[[Block, Work | None], None]


class MixedShapesError(DataError):
    """Rows that were asked for in one array differ in shape."""


class Buffer:
    """The sink that ends a read. A pending transform writes straight into its array.

    With `threads`, the rows of a large block are shared among the CPUs.
    """

    def __init__(
        self, spec: Spec, count: int, out: Array | None = None, *, threads: bool = False
    ) -> None:
        self._spec, self._count, self._out, self._threads = spec, count, out, threads

    def __call__(self, block: Block, work: Work | None) -> None:
        shape = work.result.fixed_shape if work else block.data.shape[1:]
        if self._out is None:
            self._out = np.empty((self._count, *shape), self._spec.dtype)
        out = self._out
        if shape != out.shape[1:]:
            raise MixedShapesError(f"rows of {out.shape[1:]} and {shape} cannot share an array")
        rows = len(block.take)
        worthwhile = min(rows, rows * out.strides[0] // _BYTES_PER_THREAD) if self._threads else 0
        if worthwhile < 2:
            _fill(out, block, work, slice(None))
        else:
            size = -(-rows // min(worthwhile, spare_cpus()))
            shares = [slice(start, start + size) for start in range(0, rows, size)]
            side_by_side(partial(_fill, out, block, work), shares)

    def result(self) -> Array:
        """The array, once the plan has run."""
        if self._out is None:
            return np.empty((self._count, *self._spec.fixed_shape), self._spec.dtype)
        return self._out


class RaggedBuffer:
    """A sink for rows that may differ in shape, and are used a block at a time."""

    def __init__(self, count: int) -> None:
        self._rows = np.empty(count, object)

    def __call__(self, block: Block, work: Work | None) -> None:
        data, take, put = work.run(block) if work else block
        for position, row in zip(put, data[take], strict=True):
            self._rows[position] = row

    def result(self) -> Array:
        """An object array with an array for each row."""
        return self._rows


def redirected(sink: Sink, positions: Rows) -> Sink:
    """A sink for a part of a request, whose rows stand at `positions` in the whole."""
    return lambda block, work: sink(Block(block.data, block.take, positions[block.put]), work)


def _fill(out: Array, block: Block, work: Work | None, share: slice) -> None:
    data, take, put = block.data, block.take[share], block.put[share]
    if work:
        work.transform.apply(data, take, out, put, *(other[share] for other in work.others))
    elif len(put) * out.strides[0] <= _WORTH_A_KERNEL:
        out[put] = data[indices(take, len(data))]
    elif _is_run(take, len(data)) and _is_run(put, len(out)):  # No need to load numba.
        out[put[0] : put[-1] + 1] = data[take[0] : take[-1] + 1]
    else:
        kernels.gather(data, take, out=out, put=put)


def _is_run(rows: Rows, limit: int) -> bool:
    first, last = rows[0], rows[-1]
    if last - first != len(rows) - 1 or first < 0 or last >= limit:
        return False
    return len(rows) <= 2 or not np.count_nonzero(rows[1:] <= rows[:-1])
