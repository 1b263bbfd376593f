"""Copying scattered rows of many arrays in one call, for batches of small rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rollreg.kernels.compiler import compiled
from rollreg.spec import Array, Rows

_STRETCHES_A_RANGE = 2  # At least so many, so that most have no more than one range starting.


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
    module = compiled("copying")
    status = module.copy_rows(np.array(table, np.int64), share, shares)
    if status == module.OUT_OF_RANGE:
        raise IndexError("a row to copy is out of range")
    return bool(status == module.DONE)


def guide_to(bounds: Rows) -> Rows:
    """Return a table by which a kernel finds a row's range with one look, rather than a search.

    The rows are cut into stretches of `2 ** guide[0]`. The other items are the range in which each
    stretch starts, and one more for the end.
    """
    total = int(bounds[-1])
    shift = max(0, (total // (len(bounds) * _STRETCHES_A_RANGE)).bit_length() - 1)
    starts = np.arange((total >> shift) + 2) << shift
    return np.append(shift, bounds.searchsorted(starts, "right") - 1)


def find_ranges(bounds: Rows, guide: Rows, rows: Rows) -> tuple[Rows, Rows]:
    """Return `bounds.searchsorted(rows, "right") - 1`, and each row's position in that range.

    Raises:
        IndexError: A row is outside the bounds.
    """
    module, (ranges, positions) = compiled("copying"), np.empty((2, len(rows)), np.int64)
    rows = np.require(rows, np.int64, ["C", "W"])
    if module.find_ranges(bounds, guide, rows, ranges, positions) != module.DONE:
        raise IndexError("a row to find is out of range")
    return ranges, positions
