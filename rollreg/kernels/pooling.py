"""Reducing each step's tokens to one vector."""

import math

import numpy as np
from numpy.typing import ArrayLike

from rollreg.errors import UsageError
from rollreg.kernels.arguments import flat, frozen, require_numbers, route
from rollreg.kernels.compiler import compiled
from rollreg.spec import Array, is_bfloat16
from rollreg.support.names import unknown_name

METHODS = ("mean", "first", "last", "max")
_FLOAT32 = np.dtype(np.float32)


def pool(
    data: Array,
    method: str = "mean",
    mask: ArrayLike | None = None,
    *,
    take: ArrayLike | None = None,
    out: Array | None = None,
    put: ArrayLike | None = None,
) -> Array:
    """Reduce each step's tokens to one vector: (steps, tokens, ...) to float32 (steps, ...).

    Padded tokens are never read, so NaN there does no harm. A step without real tokens gives
    zeros. The mean adds the tokens in order, in float32.

    Args:
        data: float16, bfloat16 or float32. Other numbers are first made float32.
        method: "mean", "first", "last" or "max".
        mask: (steps taken, tokens), true for the real ones. By default all are real.
        take: The rows of `data` to compute. By default, all of them in order.
        out: A contiguous array to write into. By default, a new one.
        put: The row of `out` for each of `take`. By default, its first rows.

    Returns:
        `out`, or the new array.

    Raises:
        UsageError: A shape or a dtype does not fit.
        IndexError: A row is out of range.
    """
    if method not in METHODS:
        raise unknown_name("pooling method", method, METHODS)
    require_numbers(data)
    if data.ndim < 2:
        raise UsageError(f"pooling needs (steps, tokens, ...), not {data.shape}")
    reads = data.dtype if data.dtype == np.float16 or is_bfloat16(data.dtype) else _FLOAT32
    data, take, out, put = route(
        data, take, out, put, reads=reads, writes=_FLOAT32, shape=data.shape[2:], unaligned=True
    )
    shape = (len(take), data.shape[1])
    real = np.ones(shape, bool) if mask is None else np.ascontiguousarray(mask, bool)
    if real.shape != shape:
        raise UsageError(f"the mask has shape {real.shape}, but the tokens need {shape}")
    tokens = frozen(flat(data, data.shape[1], math.prod(data.shape[2:])))
    compiled("pooling").pool(tokens, take, flat(out), put, frozen(real), METHODS.index(method))
    return out
