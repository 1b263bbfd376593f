"""The kernels behind `rollreg.kernels.copying`. They work on raw addresses."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from rollreg.kernels.compiler import kernel
from rollreg.spec import Rows

DONE, PIECE_MISSING, OUT_OF_RANGE = range(3)

_ROWS_AHEAD = 32  # Far enough for a row to arrive from memory before it is copied.
_CACHE_LINE, _PREFETCHED_BYTES = 64, 256
_ROWS_AT_ONCE, _BYTES_A_TURN = 1024, 128 << 10
# A copy of frames that is too large to stay in the CPU's cache is written past it.
_STREAMED_ROW, _STREAMED_COPY, _STREAMED_AHEAD = 4 << 10, 4 << 20, 2048


@intrinsic
def _item(typing_context: Any, address: Any, index: Any) -> Any:
    """Load item `index` of the int64 array at `address`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = builder.inttoptr(arguments[0], ir.IntType(64).as_pointer())
        return builder.load(builder.gep(array, [arguments[1]]))

    return types.int64(types.int64, types.int64), generate


@intrinsic
def _memcpy(typing_context: Any, target: Any, source: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        to, start = (builder.inttoptr(address, cgutils.voidptr_t) for address in arguments[:2])
        cgutils.raw_memcpy(builder, to, start, arguments[2], 1)
        return context.get_dummy_value()

    return types.none(types.int64, types.int64, types.int64), generate


@intrinsic
def _prefetch(typing_context: Any, address: Any) -> Any:
    """Ask the CPU to bring the memory at `address` into its cache, without waiting for it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        int32 = cgutils.int32_t
        declared = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, declared, "llvm.prefetch.p0")
        pointer = builder.inttoptr(arguments[0], cgutils.voidptr_t)
        for_reading, to_level_2, as_data = int32(0), int32(2), int32(1)
        builder.call(function, [pointer, for_reading, to_level_2, as_data])
        return context.get_dummy_value()

    return types.none(types.int64), generate


@intrinsic
def _stream_line(typing_context: Any, target: Any, source: Any) -> Any:
    """Fill the cache line at `target` in memory, without first reading it into the cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        line = ir.VectorType(ir.IntType(64), _CACHE_LINE // 8).as_pointer()
        to, start = (builder.inttoptr(address, line) for address in arguments)
        store = builder.store(builder.load(start, align=1), to, align=_CACHE_LINE)
        store.set_metadata("nontemporal", builder.module.add_metadata([cgutils.int32_t(1)]))
        return context.get_dummy_value()

    return types.none(types.int64, types.int64), generate


@intrinsic
def _fence(typing_context: Any) -> Any:
    """Wait until other threads can see the lines that this one has streamed."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.fence("seq_cst")
        return context.get_dummy_value()

    return types.none(), generate


@register_jitable
def _stream(target: int, source: int, size: int) -> None:
    """Copy at least a cache line of bytes, with all the whole lines going past the cache."""
    start, stop = -target % _CACHE_LINE, size - (target + size) % _CACHE_LINE
    _memcpy(target, source, start)
    for offset in range(start, stop, _CACHE_LINE):
        _prefetch(source + offset + _STREAMED_AHEAD)
        _stream_line(target + offset, source + offset)
    _memcpy(target + stop, source + stop, size - stop)
    _fence()


@register_jitable
def _find_range(bounds: int, guide: int, row: int) -> Any:
    """Return the range that holds a row, given the addresses of the bounds and of their guide."""
    stretch = 1 + (row >> _item(guide, 0))
    low, high = _item(guide, stretch), _item(guide, stretch + 1)
    while high - low > 1:  # Rarely, more than one range starts within a stretch.
        middle = (low + high + 1) >> 1
        low, high = (middle, high) if _item(bounds, middle) <= row else (low, middle - 1)
    return low + (_item(bounds, low + 1) <= row)


@register_jitable
def _copy_from(sources: Rows, first: int, put: int, out: int, size: int) -> None:
    """Copy the rows at the addresses `sources`, which are items `first` and on of a copy."""
    start = 0
    for i in range(len(sources)):
        if i + _ROWS_AHEAD < len(sources):
            ahead = sources[i + _ROWS_AHEAD]
            last = ahead + min(size, _PREFETCHED_BYTES) - 1
            for line in range(ahead & -_CACHE_LINE, last + 1, _CACHE_LINE):
                _prefetch(line)
        row = _item(put, first + i) if put else first + i
        run_goes_on = i + 1 < len(sources) and sources[i + 1] == sources[i] + size
        if run_goes_on and (not put or _item(put, first + i + 1) == row + 1):
            continue
        target, run = out + (row - (i - start)) * size, (i + 1 - start) * size
        if run == 4:  # With a constant size, the copy is one instruction and not a call.
            _memcpy(target, sources[start], 4)
        elif run == 1:
            _memcpy(target, sources[start], 1)
        else:
            _memcpy(target, sources[start], run)
        start = i + 1


@register_jitable
def _take_turn(copy: Rows, turn: int, turns: int, scratch: Rows) -> int:
    """Do one of `turns` equal parts of a copy, and return a status."""
    count, size, pieces, bounds, guide, piece_count, take, put, out, out_rows = copy
    start, stop = count * turn // turns, count * (turn + 1) // turns
    total = _item(bounds, piece_count)
    for first in range(start, stop, len(scratch)):
        sources = scratch[: min(len(scratch), stop - first)]
        for i in range(len(sources)):
            row, target = _item(take, first + i), _item(put, first + i) if put else first + i
            if not (0 <= row < total and 0 <= target < out_rows):
                return OUT_OF_RANGE
            piece = _find_range(bounds, guide, row) if piece_count > 1 else 0
            address = _item(pieces, piece)
            if not address:
                return PIECE_MISSING
            sources[i] = address + (row - _item(bounds, piece)) * size
        if size >= _STREAMED_ROW and count * size >= _STREAMED_COPY:
            for i, source in enumerate(sources):
                _stream(out + (_item(put, first + i) if put else first + i) * size, source, size)
        else:
            _copy_from(sources, first, put, out, size)
    return DONE


@kernel
def copy_rows(copies: Rows, share: int, shares: int) -> int:
    """Do one share of each copy, which is a row of numbers and addresses, and return a status.

    The copies take turns, so that a row which two of them want is still in the CPU's cache.
    """
    counts, sizes, scratch = copies[:, 0], copies[:, 1], np.empty(_ROWS_AT_ONCE, np.int64)
    turns = 1 + (counts * sizes).max() // (shares * _BYTES_A_TURN)
    for turn in range(share * turns, (share + 1) * turns):
        for copy in copies:
            status: int = _take_turn(copy, turn, shares * turns, scratch)
            if status != DONE:
                return status
    return DONE


@kernel
def find_ranges(bounds: Rows, guide: Rows, rows: Rows, ranges: Rows, positions: Rows) -> int:
    """Write the range that holds each row and the row's position in it, and return a status."""
    bounds_at, guide_at = np.int64(bounds.ctypes.data), np.int64(guide.ctypes.data)
    for i, row in enumerate(rows):
        if not 0 <= row < bounds[-1]:
            return OUT_OF_RANGE
        found = _find_range(bounds_at, guide_at, row)
        ranges[i], positions[i] = found, row - _item(bounds_at, found)
    return DONE
