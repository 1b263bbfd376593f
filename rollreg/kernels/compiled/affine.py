"""The kernels behind `rollreg.kernels.normalize` and its inverse."""

import numpy as np

from rollreg.kernels.compiled import numbers
from rollreg.kernels.compiled.numbers import narrow, widen
from rollreg.kernels.compiler import kernel_using
from rollreg.spec import Array, Rows


@kernel_using(numbers)
def normalize(data: Array, take: Rows, out: Array, put: Rows, terms: Array) -> None:
    """Normalise rows of (rows, values). `terms` holds each value's centre, scale and limit."""
    center, scale, limit = terms[0], terms[1], terms[2]
    for i in range(len(take)):
        source, result = data[take[i]], out[put[i]]
        for j in range(len(source)):
            value, bound = (np.float64(widen(source[j])) - center[j]) / scale[j], limit[j]
            value = bound if value > bound else value
            value = -bound if value < -bound else value
            result[j] = narrow(np.float32(value), result)


@kernel_using(numbers)
def denormalize(values: Array, out: Array, terms: Array) -> None:
    """Restore all of (rows, values). `terms` holds each value's centre and scale."""
    center, scale = terms[0], terms[1]
    for i in range(len(values)):
        for j in range(values.shape[1]):
            out[i, j] = np.float64(widen(values[i, j])) * scale[j] + center[j]
