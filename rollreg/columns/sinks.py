"""Where blocks of rows go: through any transforms, and into the arrays of a batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from rollreg import kernels
from rollreg.errors import DataError, UsageError
from rollreg.kernels.arguments import indices
from rollreg.spec import Array, Rows, Spec
from rollreg.support.threads import run_in_threads
from rollreg.transforms.base import Transform

if TYPE_CHECKING:
    from rollreg.columns.chains import Chain

# A few large rows are copied one by one faster than by a kernel, or through a temporary array.
_FEW_ROWS, _LARGE_ROW = 8, 8 << 10
BYTES_PER_THREAD = 2 << 20  # Below 2 MiB, copying takes less time than starting a thread.
WORTH_A_KERNEL = 1 << 16  # Below 64 KiB, numpy indexing is faster than checking a kernel's input.


class Block(NamedTuple):
    """Some of the rows that a read asked for: `data[take[i]]` is the `put[i]`-th of them.

    A mapped file yields itself whole, so that a kernel gathers as it computes. A compressed one
    yields a few inflated rows at a time, so that a kernel reduces them as they stream.

    Attributes:
        data: An array of steps, (steps, ...).
        take: The rows of `data` that are wanted.
        put: For each of those, its position among the rows that were asked for.
    """

    data: Array
    take: Rows
    put: Rows


class PendingTransform(NamedTuple):
    """A transform that has yet to run on a block, so that it can write straight into the batch.

    Attributes:
        transform: What to run.
        field: The name under which it was mapped, for errors.
        result: The spec of one step of its result.
        others: The block's rows of each other field that the transform reads, and last, for a
            random transform, their keys.
    """

    transform: Transform
    field: str
    result: Spec
    others: Sequence[Array] = ()

    def write(self, block: Block, out: Array, share: slice = slice(None)) -> None:
        """Compute a share of the block's rows into their places in `out`."""
        data, take, put = block.data, block.take[share], block.put[share]
        try:
            self.transform.apply(data, take, out, put, *(other[share] for other in self.others))
        except UsageError as error:
            raise misfit(self.field, error) from error


def misfit(field: str, error: UsageError) -> UsageError:
    """Return a transform's complaint as an error that names the field that it was given."""
    return type(error)(f"cannot map {field!r}: {error}")


Sink: TypeAlias = Callable[[Block, PendingTransform | None], None]
"""Receives the blocks of one request, each with the transform that it still needs, if any."""


def transformed(block: Block, pending: PendingTransform | None) -> Block:
    """Return the block with any pending transform computed, into an array of its own."""
    if pending is None:
        return block
    rows = np.arange(len(block.take))
    out = np.empty((len(rows), *pending.result.fixed_shape), pending.result.dtype)
    pending.write(Block(block.data, block.take, rows), out)
    return Block(out, rows, block.put)


class MixedShapesError(DataError):
    """Rows that were asked for in one array differ in shape."""


class Buffer:
    """The sink that ends a read, by writing the rows into an array.

    Args:
        spec: The spec of one row.
        count: The number of rows that were asked for.
        out: The array to fill. By default it is new, and takes the shape of the first block.
        put: The row of `out` for each row that was asked for. By default, the same position.
        threads: How many threads may share the work on a large block.
    """

    def __init__(
        self,
        spec: Spec,
        count: int,
        out: Array | None = None,
        put: Rows | None = None,
        threads: int = 1,
    ) -> None:
        self.spec, self.count, self.out, self.put, self.threads = spec, count, out, put, threads

    def __call__(self, block: Block, pending: PendingTransform | None) -> None:
        shape = pending.result.fixed_shape if pending else block.data.shape[1:]
        if self.out is None:
            self.out = np.empty((self.count, *shape), self.spec.dtype)
        out, rows = self.out, len(block.take)
        if shape != out.shape[1:]:
            raise MixedShapesError(f"rows of {out.shape[1:]} and {shape} cannot share an array")
        if self.put is not None:
            block = Block(block.data, block.take, self.put[block.put])
        write = pending.write if pending else _copy
        threads = min(self.threads, rows, rows * out.strides[0] // BYTES_PER_THREAD)
        if threads < 2:
            write(block, out)
        else:
            size = -(-rows // threads)
            shares = [slice(start, start + size) for start in range(0, rows, size)]
            run_in_threads(partial(write, block, out), shares)

    def result(self) -> Array:
        """Return the array, once the plan has run."""
        if self.out is None:
            return np.empty((self.count, *self.spec.fixed_shape), self.spec.dtype)
        return self.out


class RaggedBuffer:
    """A sink for rows that may differ in shape, which keeps each as an array of its own."""

    def __init__(self, count: int) -> None:
        self._rows = np.empty(count, object)

    def __call__(self, block: Block, pending: PendingTransform | None) -> None:
        data, take, put = transformed(block, pending)
        for position, row in zip(put, data[take], strict=True):
            self._rows[position] = row

    def result(self) -> Array:
        """Return an object array with an array for each row."""
        return self._rows


@dataclass(frozen=True)
class Transforming:
    """A sink that starts with transforms whose results the decoded cache may keep.

    Attributes:
        whole: Receives the stored rows.
        front: Those transforms.
        after_front: Returns the sink for rows that have been through them already.
    """

    whole: Sink
    front: Chain
    after_front: Callable[[], Sink]

    def __call__(self, block: Block, pending: PendingTransform | None) -> None:
        self.whole(block, pending)


def redirected(sink: Sink, positions: Rows) -> Sink:
    """Return the sink for a part of a request, whose rows stand at `positions` in the whole."""
    if isinstance(sink, Transforming):
        whole, front, after_front = sink.whole, sink.front, sink.after_front
        return Transforming(
            redirected(whole, positions), front, lambda: redirected(after_front(), positions)
        )
    if isinstance(sink, Buffer) and sink.out is not None:
        put = positions if sink.put is None else sink.put[positions]
        return Buffer(sink.spec, len(positions), sink.out, put, sink.threads)
    return lambda block, pending: sink(Block(*block[:2], positions[block.put]), pending)


def _copy(block: Block, out: Array, share: slice = slice(None)) -> None:
    data, take, put = block.data, block.take[share], block.put[share]
    if len(put) <= _FEW_ROWS and out.strides[0] >= _LARGE_ROW:
        for target, source in zip(put.tolist(), take.tolist(), strict=True):
            if source < 0:
                raise IndexError(f"row {source} is out of range")
            out[target] = data[source]
    elif len(put) * out.strides[0] <= WORTH_A_KERNEL:
        out[put] = data[indices(take, len(data))]
    elif not _copied_in_order(data, take, out, put):
        kernels.gather(data, take, out=out, put=put)


def _copied_in_order(data: Array, take: Rows, out: Array, put: Rows) -> bool:
    """Fill consecutive rows where numpy is as quick as a kernel, which spares loading numba."""
    if not is_run(put, len(out)):
        return False
    target = out[put[0] : put[-1] + 1]
    if is_run(take, len(data)):
        target[:] = data[take[0] : take[-1] + 1]
        return True
    is_plain = data.flags.c_contiguous and data.flags.aligned and data.dtype == out.dtype
    if not is_plain or out.strides[0] < _LARGE_ROW:
        return False
    data.take(indices(take, len(data)), 0, target, "clip")  # With "raise", it copies twice.
    return True


def is_run(rows: Rows, limit: int) -> bool:
    """Return whether the rows are consecutive and rising, from 0 and below `limit`."""
    first, last = rows[0], rows[-1]
    if last - first != len(rows) - 1 or first < 0 or last >= limit:
        return False
    return len(rows) <= 2 or not np.count_nonzero(rows[1:] <= rows[:-1])
