"""Exact order statistics of more values than memory holds, by radix selection.

Each value has an unsigned key that sorts as it does. A pass over the data counts one digit of
the keys, which settles that digit of each wanted value.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from typing_extensions import Self

from rollreg import kernels
from rollreg.spec import Array, is_float

_MAX_COUNTERS = 1 << 21

SumOver = Callable[[Callable[[Array], Any]], Any]
"""Adds up the results of a function on each chunk (values, dimensions) of the data."""


class _Histogram:
    """Counts that add up. They are mostly zeros, so a worker sends back only the others."""

    def __init__(self, counts: Array) -> None:
        self.counts = counts

    def __iadd__(self, other: Self) -> Self:
        self.counts += other.counts
        return self

    def __getstate__(self) -> tuple[tuple[int, ...], Array, Array]:
        places = np.flatnonzero(self.counts)
        return self.counts.shape, places, self.counts.take(places)

    def __setstate__(self, state: tuple[tuple[int, ...], Array, Array]) -> None:
        shape, places, counts = state
        self.counts = np.zeros(shape, counts.dtype)
        self.counts.put(places, counts)


def select(sum_over: SumOver, dtype: np.dtype[Any], ranks: Array) -> Array:
    """Return the finite values, as float64, that have the ranks (targets, dimensions), from 0."""
    prefixes, remaining = np.zeros(ranks.shape, np.uint64), ranks.copy()
    unknown = 8 * dtype.itemsize
    while unknown:
        # Targets whose digits agree so far share a histogram, which leaves room for a wider digit.
        distinct, owners = np.unique(prefixes, axis=0, return_inverse=True)
        bits = min(max((_MAX_COUNTERS // distinct.size).bit_length() - 1, 1), 16, unknown)
        unknown -= bits
        histogram = sum_over(partial(_count, prefixes=distinct, shift=unknown, bits=bits))
        reached = np.cumsum(histogram.counts, axis=-1)
        for target, owner in enumerate(owners.reshape(-1)):
            passed = reached[owner] <= remaining[target, :, None]
            digits = np.minimum(passed.sum(-1), (1 << bits) - 1).astype(np.uint64)
            remaining[target] -= reached[owner].max(-1, where=passed, initial=0)
            prefixes[target] = prefixes[target] << np.uint64(bits) | digits
    return _values(prefixes.astype(f"u{dtype.itemsize}"), dtype).astype(np.float64)


def _count(values: Array, prefixes: Array, shift: int, bits: int) -> _Histogram:
    return _Histogram(kernels.count_digits(_keys(values), prefixes, shift, bits))


def _sign_bit(dtype: np.dtype[Any]) -> Array:
    return np.array(1 << (8 * dtype.itemsize - 1), f"u{dtype.itemsize}")


def _keys(values: Array) -> Array:
    sign = _sign_bit(values.dtype)
    bits = values.view(sign.dtype)
    if not is_float(values.dtype):
        return bits ^ sign if values.dtype.kind == "i" else bits
    keys = np.where(bits & sign, ~bits, bits | sign)
    keys[~np.isfinite(values)] = np.iinfo(sign.dtype).max  # Beyond every rank that is asked for.
    return keys


def _values(keys: Array, dtype: np.dtype[Any]) -> Array:
    sign = _sign_bit(dtype)
    if is_float(dtype):
        return np.where(keys & sign, keys ^ sign, ~keys).view(dtype)
    return (keys ^ sign if dtype.kind == "i" else keys).view(dtype)
