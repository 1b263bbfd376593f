"""Reading and writing scattered rows of a file with their checksums, in one call without the GIL.

Such a file starts with an 8-byte tag for each row, and then has the rows. A row is valid if its
tag is `tags_of` its checksum and its key. Rows that were never written have the tag 0.
"""

from functools import cache

import numpy as np

from rollreg.kernels import intrinsics
from rollreg.kernels.arguments import indices
from rollreg.kernels.compiler import helper, lazy_kernel
from rollreg.spec import Array, Rows
from rollreg.support.randomness import Keys

TAG_BYTES, PAGE_BYTES = 8, 4096
_ROWS_AHEAD = 16  # Far enough for a row to arrive from memory before it is copied.
_STEP = np.uint64(0x9E3779B97F4A7C15)
_LOW, _HALF, _ONE = np.uint64(0xFFFFFFFF), np.uint64(32), np.uint64(1)


def read_rows(descriptor: int, start: int, rows: Rows, keys: Keys, out: Array) -> Array:
    """Read `rows[i]` into `out[i]`, and return whether each is valid.

    Args:
        descriptor: The open file.
        start: Where its first row is.
        rows: The rows' numbers.
        keys: The key of each.
        out: Contiguous bytes, (len(rows), bytes in a row).
    """
    _require_room(rows, keys, out)
    valid: Array = _read_loop(descriptor, start, _own(rows), np.array(keys, np.uint64), out)
    return valid


def read_mapped_rows(
    descriptor: int, start: int, rows: Rows, keys: Keys, out: Array, file: Array, has_tags: Array
) -> Array:
    """Do what `read_rows` does through a memory map, which spares two system calls for each row.

    `file` is the mapped bytes, up to the file's present size. Touching a hole in it would raise
    SIGBUS on a full tmpfs. So `has_tags` says which pages before `start` are known to be no holes,
    and is updated.
    """
    _require_room(rows, keys, out)
    own = _own(indices(rows, min(len(has_tags) * PAGE_BYTES, start) // TAG_BYTES))
    mapped = file.ctypes.data, file.nbytes, has_tags
    valid: Array = _mapped_loop(descriptor, start, own, np.array(keys, np.uint64), out, *mapped)
    return valid


def write_rows(descriptor: int, start: int, rows: Rows, data: Array, take: Rows) -> Keys:
    """Write `data[take[i]]`, which are contiguous bytes, as `rows[i]`. Return their checksums.

    Raises:
        OSError: Not all could be written.
    """
    _require_rows_of_bytes(data)
    if len(rows) != len(take) or np.count_nonzero((take < 0) | (take >= len(data))):
        raise IndexError(f"expected {len(rows)} rows out of {len(data)}")
    checksums, read_only = np.empty(len(rows), np.uint64), data.view()
    read_only.flags.writeable = False  # So that the loop is compiled for one type only.
    if not _write_loop(descriptor, start, _own(rows), read_only, _own(take), checksums):
        raise OSError("cannot write all the rows")
    return checksums


def write_tags(descriptor: int, rows: Rows, checksums: Keys, keys: Keys) -> None:
    """Make rows valid that `write_rows` has written."""
    tags = tags_of(checksums, keys).view(np.uint8).reshape(-1, TAG_BYTES)
    write_rows(descriptor, 0, rows, tags, np.arange(len(rows)))


def tags_of(checksums: Keys, keys: Keys) -> Keys:
    """Return the tags of rows. None is 0."""
    tags: Keys = np.maximum(checksums + keys, _ONE)
    return tags


def checksums_in_numpy(data: Array) -> Keys:
    """Return the checksums that `write_rows` does. This is the loop's twin, for tests."""
    whole = data.shape[1] // 8 * 8
    words = np.hstack([data[:, :whole].copy().view(np.uint64), data[:, whole:].astype(np.uint64)])
    keyed = words ^ np.arange(1, words.shape[1] + 1, dtype=np.uint64) * _STEP
    sums: Keys = ((keyed & _LOW) * (keyed >> _HALF) + words).sum(1, dtype=np.uint64)
    return sums


@cache
def load_kernels() -> None:
    """Compile or load the loops now, so that no read has to wait for it."""
    rows, data = np.empty(0, np.int64), np.empty((0, 1), np.uint8)
    keys = write_rows(-1, 0, rows, data, rows)
    read_rows(-1, 0, rows, keys, data)
    read_mapped_rows(-1, 0, rows, keys, data, data, np.empty(0, bool))


def _require_room(rows: Rows, keys: Keys, out: Array) -> None:
    _require_rows_of_bytes(out)
    if not len(rows) == len(keys) == len(out):
        raise ValueError(f"got {len(rows)} rows, {len(keys)} keys and room for {len(out)}")


def _require_rows_of_bytes(array: Array) -> None:
    if array.ndim != 2 or array.dtype != np.uint8 or not array.flags.c_contiguous:
        raise ValueError(f"expected contiguous rows of bytes, not {array.dtype} {array.shape}")


def _own(rows: Rows) -> Rows:
    return np.array(rows, np.int64)


@helper
def _checksum(data: Array, row: int) -> np.uint64:
    """Sum a product of each word's halves, after mixing in its position. This vectorises well."""
    size, total, position = data.shape[1], np.uint64(0), np.uint64(0)
    address = np.int64(data.ctypes.data) + row * size  # A view would cost more than a small row.
    for i in range(size // 8):
        position += _STEP
        total += _mixed(np.uint64(intrinsics.load_int64(address, i)), position)
    for i in range(size // 8 * 8, size):
        position += _STEP
        total += _mixed(np.uint64(data[row, i]), position)
    return total


@helper
def _mixed(word: np.uint64, position: np.uint64) -> np.uint64:
    keyed = word ^ position
    return (keyed & _LOW) * (keyed >> _HALF) + word


@lazy_kernel
def _read_loop(descriptor: int, start: int, rows: Rows, keys: Keys, out: Array) -> Array:
    size, first = out.shape[1], 0
    tags, valid = np.zeros(len(rows), np.uint64), np.zeros(len(rows), np.bool_)
    while first < len(rows):
        stop = first + 1
        while stop < len(rows) and rows[stop] - rows[stop - 1] == 1:
            stop += 1
        count, row = stop - first, rows[first]
        intrinsics.pread(descriptor, tags[first:].ctypes.data, count * TAG_BYTES, row * TAG_BYTES)
        if np.count_nonzero(tags[first:stop]):
            address = out[first:].ctypes.data
            done = intrinsics.pread(descriptor, address, count * size, start + row * size)
            for i in range(first, first + done // size):
                valid[i] = tags[i] == max(_checksum(out, i) + keys[i], _ONE)
        first = stop
    return valid


@lazy_kernel
def _mapped_loop(
    descriptor: int, start: int, rows: Rows, keys: Keys, out: Array,
    address: int, length: int, has_tags: Array,
) -> Array:  # fmt: skip
    """Fetch tags, fetch rows and verify in separate passes: short loops overlap cache misses."""
    out, size, target = intrinsics.uncounted(out), out.shape[1], np.int64(out.ctypes.data)
    tags, valid = np.zeros(len(rows), np.uint64), np.zeros(len(rows), np.bool_)
    present, tag_target = (length - start) // size, np.int64(tags.ctypes.data)
    for i in range(len(rows)):
        intrinsics.prefetch_address(address + rows[min(i + _ROWS_AHEAD, len(rows) - 1)] * TAG_BYTES)
        if rows[i] < present:
            offset = rows[i] * TAG_BYTES
            if has_tags[offset // PAGE_BYTES]:
                tags[i] = intrinsics.load_int64(address, rows[i])
            else:
                intrinsics.pread(descriptor, tag_target + i * TAG_BYTES, TAG_BYTES, offset)
                has_tags[offset // PAGE_BYTES] = tags[i] != 0
    for i in range(len(rows)):
        ahead = address + start + rows[min(i + _ROWS_AHEAD, len(rows) - 1)] * size
        intrinsics.prefetch_address(ahead)
        intrinsics.prefetch_address(ahead + size - 1)
        if tags[i]:  # A row is written before its tag.
            intrinsics.memcpy(target + i * size, address + start + rows[i] * size, size)
    for i in range(len(rows)):
        valid[i] = tags[i] == max(_checksum(out, i) + keys[i], _ONE)
    return valid


@lazy_kernel
def _write_loop(
    descriptor: int, start: int, rows: Rows, data: Array, take: Rows, checksums: Keys
) -> bool:
    size, first = data.shape[1], 0
    while first < len(rows):
        stop = first + 1
        while stop < len(rows) and rows[stop] - rows[stop - 1] == take[stop] - take[stop - 1] == 1:
            stop += 1
        for i in range(first, stop):
            checksums[i] = _checksum(data, take[i])
        address, length = data[take[first] :].ctypes.data, (stop - first) * size
        if intrinsics.pwrite(descriptor, address, length, start + rows[first] * size) != length:
            return False
        first = stop
    return True
