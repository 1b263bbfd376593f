"""Copying scattered rows of many arrays in one call, for batches of small rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rollreg.kernels.compiler import compiled
from rollreg.spec import Array, Rows


class RowCopy(NamedTuple):
    """Rows to copy from arrays that count as one, laid end to end: row `take[i]` to `out[put[i]]`.

    Attributes:
        addresses: Where each source array starts in memory, or 0 if it is not loaded. The arrays
            are contiguous, have rows like those of `out`, and are kept alive by the caller.
        bounds: The first row of each source array, followed by the number of rows of them all.
        take: The rows to copy.
        out: A contiguous array of numbers.
        put: The rows of `out` to fill, or None for its first ones.
    """

    addresses: Rows
    bounds: Rows
    take: Rows
    out: Array
    put: Rows | None


def copy_rows(copies: Sequence[RowCopy], share: int = 0, shares: int = 1) -> bool:
    """Do all the copies in one call of a kernel, or one thread's share of each.

    Returns:
        False if a row lies in an array that is not loaded. Load it, and call again.

    Raises:
        IndexError: A row is out of range.
    """
    table, keep_alive = [], []
    for addresses, bounds, take, out, put in copies:
        if not out.flags.carray or (put is not None and len(put) != len(take)):
            raise ValueError("out must be contiguous and writable, and put as long as take")
        take = np.ascontiguousarray(take, np.int64)
        put = None if put is None else np.ascontiguousarray(put, np.int64)
        keep_alive.append((take, put))
        source = addresses.ctypes.data, bounds.ctypes.data, len(addresses)
        rows = take.ctypes.data, len(take), 0 if put is None else put.ctypes.data
        table.append((*source, *rows, out.ctypes.data, len(out), out[:1].nbytes))
    module = compiled("copying")
    status = module.copy_rows(np.array(table, np.int64), share, shares)
    if status == module.OUT_OF_RANGE:
        raise IndexError("a row to copy is out of range")
    return bool(status == module.DONE)


def find_ranges(bounds: Rows, rows: Rows) -> Rows:
    """Compute `bounds.searchsorted(rows, "right") - 1` for rows within the bounds.

    For rows in random order this is several times as fast, since it has no branch to mispredict.
    """
    found = np.empty(len(rows), np.int64)
    bounds, rows = (np.require(array, np.int64, ["C", "W"]) for array in (bounds, rows))
    compiled("copying").find_ranges(bounds, rows, found)
    return found
