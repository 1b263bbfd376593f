"""Copying scattered rows, of one array or of many in one call. The loops use raw addresses."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rollreg.kernels import intrinsics
from rollreg.kernels.arguments import route
from rollreg.kernels.compiler import helper, lazy_kernel
from rollreg.kernels.intrinsics import CACHE_LINE
from rollreg.spec import Array, Rows

_BLOCKS_PER_RANGE = 2  # So that at most one range starts in most blocks of a lookup table.

_DONE, _PIECE_MISSING, _OUT_OF_RANGE = range(3)

_ROWS_AHEAD = 32  # Far enough for a row to arrive from memory before it is copied.
_PREFETCHED_BYTES = 256
_ROWS_AT_ONCE, _BYTES_PER_SLICE = 1024, 128 << 10
# A copy of frames that is too large for the CPU's cache uses non-temporal stores.
_STREAMED_ROW, _STREAMED_COPY, _STREAMED_AHEAD = 4 << 10, 4 << 20, 2048
_NO_GUIDE = np.empty(0, np.int64)  # With one source array, no range is looked up.


class RowCopy(NamedTuple):
    """Rows to copy from arrays that count as one, laid end to end: row `take[i]` to `out[put[i]]`.

    Attributes:
        addresses: Where each source array starts in memory, or 0 if it is not loaded. The arrays
            are contiguous, have rows like those of `out`, and are kept alive by the caller.
        bounds: The first row of each source array, followed by the number of rows of them all.
        guide: What `guide_to` returns for the bounds.
        take: The rows to copy.
        out: A contiguous array of numbers.
        put: The rows of `out` to fill, or None for its first ones.
    """

    addresses: Rows
    bounds: Rows
    guide: Rows
    take: Rows
    out: Array
    put: Rows | None


def gather(
    data: Array, take: ArrayLike, *, out: Array | None = None, put: ArrayLike | None = None
) -> Array:
    """Return `data[take]`, or write it to `out[put]`.

    Args:
        data: (steps, ...) of any dtype.
        take: Rows of `data`. Without `out` it may have any shape, such as (windows, offsets).
        out: Receives the steps, in its own dtype.
        put: Rows of `out`.
    """
    take = np.asarray(take)
    if out is None and take.ndim != 1:
        return gather(data, take.reshape(-1), put=put).reshape(*take.shape, *data.shape[1:])
    native = data.dtype if data.dtype.isnative else data.dtype.newbyteorder("=")
    dtype = native if out is None else out.dtype
    data, take, out, put = route(
        data, take, out, put, reads=dtype, writes=dtype, shape=data.shape[1:], unaligned=True
    )
    if dtype.hasobject:  # References have to be counted, which a copy of bytes would not do.
        out[put] = data[take]
    elif data.size and len(take):
        addresses, bounds = np.array([data.ctypes.data]), np.array([0, len(data)])
        copy_rows([RowCopy(addresses, bounds, _NO_GUIDE, take, out, put)])
    return out


def copy_rows(copies: Sequence[RowCopy], share: int = 0, shares: int = 1) -> bool:
    """Do all the copies in one call of a kernel, or one thread's share of each.

    Returns:
        False if a row lies in an array that is not loaded. Load it, and call again.

    Raises:
        IndexError: A row is out of range.
    """
    table, keep_alive = [], []
    for addresses, bounds, guide, take, out, put in copies:
        if not out.flags.carray or (put is not None and len(put) != len(take)):
            raise ValueError("out must be contiguous and writable, and put as long as take")
        take = np.ascontiguousarray(take, np.int64)
        put = None if put is None else np.ascontiguousarray(put, np.int64)
        keep_alive.append((take, put))
        source = addresses.ctypes.data, bounds.ctypes.data, guide.ctypes.data, len(addresses)
        rows = take.ctypes.data, 0 if put is None else put.ctypes.data
        table.append((len(take), out[:1].nbytes, *source, *rows, out.ctypes.data, len(out)))
    status = _copy_rows_loop(np.array(table, np.int64), share, shares)
    if status == _OUT_OF_RANGE:
        raise IndexError("a row to copy is out of range")
    return bool(status == _DONE)


def guide_to(bounds: Rows) -> Rows:
    """Return a lookup table that maps blocks of rows to ranges, which spares a binary search.

    A block has `2 ** guide[0]` rows. The other items are the range in which each block starts, and
    one more for the end.
    """
    total = int(bounds[-1])
    shift = max(0, (total // (len(bounds) * _BLOCKS_PER_RANGE)).bit_length() - 1)
    starts = np.arange((total >> shift) + 2) << shift
    return np.append(shift, bounds.searchsorted(starts, "right") - 1)


def find_ranges(bounds: Rows, guide: Rows, rows: Rows) -> tuple[Rows, Rows]:
    """Return `bounds.searchsorted(rows, "right") - 1`, and each row's position in that range.

    Raises:
        IndexError: A row is outside the bounds.
    """
    ranges, positions = np.empty((2, len(rows)), np.int64)
    rows = np.require(rows, np.int64, ["C", "W"])
    if _find_ranges_loop(bounds, guide, rows, ranges, positions) != _DONE:
        raise IndexError("a row to find is out of range")
    return ranges, positions


@helper
def _stream(target: int, source: int, size: int) -> None:
    """Copy at least a cache line of bytes, with non-temporal stores for the whole lines."""
    start, stop = -target % CACHE_LINE, size - (target + size) % CACHE_LINE
    intrinsics.memcpy(target, source, start)
    for offset in range(start, stop, CACHE_LINE):
        intrinsics.prefetch_address(source + offset + _STREAMED_AHEAD)
        intrinsics.stream_line(target + offset, source + offset)
    intrinsics.memcpy(target + stop, source + stop, size - stop)
    intrinsics.fence()


@helper
def _find_range(bounds: Any, guide: Any, row: int) -> Any:
    """Return the range that holds a row, given the addresses of the bounds and of their guide."""
    block = 1 + (row >> intrinsics.load_int64(guide, 0))
    low, high = intrinsics.load_int64(guide, block), intrinsics.load_int64(guide, block + 1)
    while high - low > 1:  # Rarely, more than one range starts within a block.
        middle = (low + high + 1) >> 1
        low, high = (
            (middle, high) if intrinsics.load_int64(bounds, middle) <= row else (low, middle - 1)
        )
    return low + (intrinsics.load_int64(bounds, low + 1) <= row)


@helper
def _target_row(put: int, i: int) -> Any:
    """Return item `i` of the array at the address `put`, or `i` itself if there is none."""
    return intrinsics.load_int64(put, i) if put else i


@helper
def _copy_from(sources: Rows, first: int, put: int, out: int, size: int) -> None:
    """Copy the rows at the addresses `sources`, which are items `first` and on of a copy."""
    start = 0
    for i in range(len(sources)):
        if i + _ROWS_AHEAD < len(sources):
            ahead = sources[i + _ROWS_AHEAD]
            last = ahead + min(size, _PREFETCHED_BYTES) - 1
            for line in range(ahead & -CACHE_LINE, last + 1, CACHE_LINE):
                intrinsics.prefetch_address(line)
        row = _target_row(put, first + i)
        run_goes_on = i + 1 < len(sources) and sources[i + 1] == sources[i] + size
        if run_goes_on and (not put or intrinsics.load_int64(put, first + i + 1) == row + 1):
            continue
        target, run = out + (row - (i - start)) * size, (i + 1 - start) * size
        if run == 4:  # With a constant size, the copy is one instruction and not a call.
            intrinsics.memcpy(target, sources[start], 4)
        elif run == 1:
            intrinsics.memcpy(target, sources[start], 1)
        else:
            intrinsics.memcpy(target, sources[start], run)
        start = i + 1


@helper
def _copy_slice(copy: Rows, turn: int, turns: int, scratch: Rows) -> int:
    """Do one of `turns` equal slices of a copy, and return a status."""
    count, size, pieces, bounds, guide, piece_count, take, put, out, out_rows = copy
    start, stop = count * turn // turns, count * (turn + 1) // turns
    total = intrinsics.load_int64(bounds, piece_count)
    for first in range(start, stop, len(scratch)):
        sources = scratch[: min(len(scratch), stop - first)]
        for i in range(len(sources)):
            row, target = intrinsics.load_int64(take, first + i), _target_row(put, first + i)
            if not (0 <= row < total and 0 <= target < out_rows):
                return _OUT_OF_RANGE
            piece = _find_range(bounds, guide, row) if piece_count > 1 else 0
            address = intrinsics.load_int64(pieces, piece)
            if not address:
                return _PIECE_MISSING
            sources[i] = address + (row - intrinsics.load_int64(bounds, piece)) * size
        if size >= _STREAMED_ROW and count * size >= _STREAMED_COPY:
            for i, source in enumerate(sources):
                _stream(out + _target_row(put, first + i) * size, source, size)
        else:
            _copy_from(sources, first, put, out, size)
    return _DONE


@lazy_kernel
def _copy_rows_loop(copies: Rows, share: int, shares: int) -> int:
    """Do one share of each copy, which is a row of numbers and addresses, and return a status.

    The copies are interleaved, so that a row which two of them want is still in the CPU's cache.
    """
    counts, sizes, scratch = copies[:, 0], copies[:, 1], np.empty(_ROWS_AT_ONCE, np.int64)
    turns = 1 + (counts * sizes).max() // (shares * _BYTES_PER_SLICE)
    for turn in range(share * turns, (share + 1) * turns):
        for copy in copies:
            status: int = _copy_slice(copy, turn, shares * turns, scratch)
            if status != _DONE:
                return status
    return _DONE


@lazy_kernel
def _find_ranges_loop(bounds: Rows, guide: Rows, rows: Rows, ranges: Rows, positions: Rows) -> int:
    """Write the range that holds each row and the row's position in it, and return a status."""
    bounds_at, guide_at = np.int64(bounds.ctypes.data), np.int64(guide.ctypes.data)
    for i, row in enumerate(rows):
        if not 0 <= row < bounds[-1]:
            return _OUT_OF_RANGE
        found = _find_range(bounds_at, guide_at, row)
        ranges[i], positions[i] = found, row - intrinsics.load_int64(bounds_at, found)
    return _DONE
