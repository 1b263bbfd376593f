"""Exact order statistics of more values than memory holds, by radix selection.

Each value has an unsigned key that sorts as it does. A pass over the data counts one digit of
the keys, which settles that digit of each wanted value.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from rollreg import kernels
from rollreg.spec import Array, is_float

_MAX_COUNTERS = 1 << 22

Passes = Callable[[Callable[[Array], Array]], Iterable[Array]]
"""Runs a function on each chunk (values, dimensions) of the data."""


def select(passes: Passes, dtype: np.dtype[Any], ranks: Array) -> Array:
    """For (targets, dimensions) ranks from 0, the finite values that have them, as float64."""
    width = 8 * dtype.itemsize
    bits = next((b for b in (16, 8, 4, 2) if b <= width and ranks.size << b <= _MAX_COUNTERS), 1)
    prefixes, remaining = np.zeros(ranks.shape, np.uint64), ranks.copy()
    for shift in range(width - bits, -1, -bits):

        def count(values: Array, shift: int = shift, prefixes: Array = prefixes) -> Array:
            return kernels.count_digits(_keys(values), prefixes, shift, bits)

        below = np.cumsum(sum(passes(count)), axis=-1)
        digits = np.minimum((below <= remaining[..., None]).sum(-1), (1 << bits) - 1)
        passed = np.take_along_axis(below, np.maximum(digits - 1, 0)[..., None], -1)[..., 0]
        remaining -= np.where(digits > 0, passed, 0)
        prefixes = prefixes << np.uint64(bits) | digits.astype(np.uint64)
    return _values(prefixes.astype(f"u{dtype.itemsize}"), dtype).astype(np.float64)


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
