"""The kernel behind `rollreg.kernels.pool`."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from rollreg.kernels.compiled import numbers
from rollreg.kernels.compiled.numbers import unaligned, uncounted, widen
from rollreg.kernels.compiler import kernel_using
from rollreg.spec import Array, Rows

MEAN, FIRST, LAST, MAX = range(4)


@register_jitable(error_model="numpy")
def _add_four(tokens: Array, chosen: Rows, at: int, result: Array, divisor: Any) -> None:
    """Add the tokens `chosen[at : at + 4]` to `result`, and divide by `divisor` if there is one."""
    a, b = tokens[chosen[at]], tokens[chosen[at + 1]]
    c, d = tokens[chosen[at + 2]], tokens[chosen[at + 3]]
    for j in range(len(result)):
        total = result[j] + widen(a[j]) + widen(b[j]) + widen(c[j]) + widen(d[j])
        result[j] = total if divisor is None else total / divisor


@register_jitable(error_model="numpy")
def _mean(tokens: Array, chosen: Rows, result: Array) -> None:
    """Average some tokens, adding them in their order.

    With four in one loop, their waits for memory overlap, and the last four hide the division.
    """
    result[:], count = 0, len(chosen)
    for t in chosen[: count % 4]:
        token = tokens[t]
        for j in range(len(result)):
            result[j] += widen(token[j])
    for at in range(count % 4, count - 4, 4):
        _add_four(tokens, chosen, at, result, None)
    if count >= 4:
        _add_four(tokens, chosen, count - 4, result, np.float32(count))
    else:
        for j in range(len(result)):
            result[j] /= np.float32(count)


@register_jitable
def _maximum(tokens: Array, chosen: Rows, result: Array) -> None:
    """Keep the largest of each value over some tokens, or NaN if one of them has that."""
    token = tokens[chosen[0]]
    for j in range(len(result)):
        result[j] = widen(token[j])
    for t in chosen[1:]:
        token = tokens[t]
        for j in range(len(result)):
            value, best = widen(token[j]), result[j]
            result[j] = value if (value > best) | (value != value) else best


@kernel_using(numbers)
def pool(data: Array, take: Rows, out: Array, put: Rows, real: Array, method: int) -> None:
    """Reduce (rows, tokens, width) to (rows, width)."""
    source, out = unaligned(uncounted(data)), uncounted(out)
    real_tokens = np.empty(data.shape[1], np.intp)
    for i in range(len(take)):
        count = 0
        for t in range(data.shape[1]):
            real_tokens[count], count = t, count + real[i, t]
        if not count:
            out[put[i]] = 0
        elif method == MEAN:
            _mean(source[take[i]], real_tokens[:count], out[put[i]])
        else:  # The first or the last token is the maximum of only itself.
            first, stop = count - 1 if method == LAST else 0, 1 if method == FIRST else count
            _maximum(source[take[i]], real_tokens[first:stop], out[put[i]])
