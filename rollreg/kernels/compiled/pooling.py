"""The kernel behind `rollreg.kernels.pool`."""

import numpy as np

from rollreg.kernels.compiled import numbers
from rollreg.kernels.compiled.numbers import unaligned, widen
from rollreg.kernels.compiler import kernel_using
from rollreg.spec import Array, Rows

MEAN, FIRST, LAST, MAX = range(4)


@kernel_using(numbers)
def pool(data: Array, take: Rows, out: Array, put: Rows, real: Array, method: int) -> None:
    """Reduce (rows, tokens, width) to (rows, width)."""
    tokens, width = data.shape[1:]
    source = unaligned(data)
    for i in range(len(take)):
        result = out[put[i]]
        result[:] = 0
        count = 0
        for position in range(tokens):
            t = tokens - 1 - position if method == LAST else position
            if not real[i, t]:
                continue
            token = source[take[i], t]
            if method == MEAN:
                for j in range(width):
                    result[j] += widen(token[j])
            elif count == 0:
                for j in range(width):
                    result[j] = widen(token[j])
            else:
                for j in range(width):
                    value, best = widen(token[j]), result[j]
                    result[j] = value if (value > best) | (value != value) else best
            count += 1
            if method in (FIRST, LAST):
                break
        if method == MEAN and count:
            for j in range(width):
                result[j] /= np.float32(count)
