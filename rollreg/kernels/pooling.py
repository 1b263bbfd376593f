"""Reducing each step's tokens to one vector."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rollreg.errors import UsageError
from rollreg.kernels import intrinsics
from rollreg.kernels.arguments import flat, read_only, require_numbers, route
from rollreg.kernels.compiler import helper, lazy_kernel
from rollreg.spec import Array, Rows, is_bfloat16
from rollreg.support.names import unknown_name

METHODS = ("mean", "first", "last", "max")
_FLOAT32 = np.dtype(np.float32)

_MEAN, _FIRST, _LAST, _MAX = range(4)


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
    tokens = read_only(flat(data, data.shape[1], math.prod(data.shape[2:])))
    _pool_loop(tokens, take, flat(out), put, read_only(real), METHODS.index(method))
    return out


@helper
def _add_four(tokens: Array, chosen: Rows, at: int, result: Array, divisor: Any) -> None:
    """Add the tokens `chosen[at : at + 4]` to `result`, and divide by `divisor` if there is one."""
    a, b = tokens[chosen[at]], tokens[chosen[at + 1]]
    c, d = tokens[chosen[at + 2]], tokens[chosen[at + 3]]
    for j in range(len(result)):
        total = (
            result[j]
            + intrinsics.widen(a[j])
            + intrinsics.widen(b[j])
            + intrinsics.widen(c[j])
            + intrinsics.widen(d[j])
        )
        result[j] = total if divisor is None else total / divisor


@helper
def _mean(tokens: Array, chosen: Rows, result: Array) -> None:
    """Average some tokens, adding them in their order.

    With four in one loop, their waits for memory overlap, and the last four hide the division.
    """
    result[:], count = 0, len(chosen)
    for t in chosen[: count % 4]:
        token = tokens[t]
        for j in range(len(result)):
            result[j] += intrinsics.widen(token[j])
    for at in range(count % 4, count - 4, 4):
        _add_four(tokens, chosen, at, result, None)
    if count >= 4:
        _add_four(tokens, chosen, count - 4, result, np.float32(count))
    else:
        for j in range(len(result)):
            result[j] /= np.float32(count)


@helper
def _maximum(tokens: Array, chosen: Rows, result: Array) -> None:
    """Keep the largest of each value over some tokens, or NaN if one of them has that."""
    token = tokens[chosen[0]]
    for j in range(len(result)):
        result[j] = intrinsics.widen(token[j])
    for t in chosen[1:]:
        token = tokens[t]
        for j in range(len(result)):
            value, best = intrinsics.widen(token[j]), result[j]
            result[j] = value if (value > best) | (value != value) else best


@lazy_kernel
def _pool_loop(data: Array, take: Rows, out: Array, put: Rows, real: Array, method: int) -> None:
    """Reduce (rows, tokens, width) to (rows, width)."""
    source, out = intrinsics.unaligned(intrinsics.uncounted(data)), intrinsics.uncounted(out)
    real_tokens = np.empty(data.shape[1], np.intp)
    for i in range(len(take)):
        count = 0
        for t in range(data.shape[1]):
            real_tokens[count], count = t, count + real[i, t]
        if not count:
            out[put[i]] = 0
        elif method == _MEAN:
            _mean(source[take[i]], real_tokens[:count], out[put[i]])
        else:  # The first or the last token is the maximum of only itself.
            first, stop = count - 1 if method == _LAST else 0, 1 if method == _FIRST else count
            _maximum(source[take[i]], real_tokens[first:stop], out[put[i]])
