"""Shifting and scaling each dimension, and the way back."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from rollreg.errors import UsageError
from rollreg.kernels import intrinsics
from rollreg.kernels.arguments import (
    flat,
    kernel_dtype,
    output_dtype,
    read_only,
    readable_dtype,
    require_numbers,
    route,
)
from rollreg.kernels.compiler import lazy_kernel
from rollreg.kernels.stages import Stage, StageRunner
from rollreg.spec import Array, Rows
from rollreg.support.randomness import Keys


def normalize(
    data: Array,
    center: ArrayLike,
    scale: ArrayLike,
    *,
    limit: ArrayLike = np.inf,
    dtype: DTypeLike = np.float32,
    take: ArrayLike | None = None,
    out: Array | None = None,
    put: ArrayLike | None = None,
) -> Array:
    """Compute `clip((x - center) / scale, -limit, limit)` in float64, and round it to float32.

    Args:
        data: Real numbers, with steps along the first axis.
        center: What to subtract. It broadcasts against one step.
        scale: What to divide by. It broadcasts against one step.
        limit: The largest size of a result. It broadcasts against one step. NaN is never clipped.
        dtype: The dtype of the result: float32, or float16 or bfloat16 to round once more.
        take: The rows of `data` to compute. By default, all of them in order.
        out: A contiguous array to write into. By default, a new one.
        put: The row of `out` for each of `take`. By default, its first rows.

    Returns:
        `out`, or the new array.

    Raises:
        UsageError: A shape or a dtype does not fit.
        IndexError: A row is out of range.
    """
    require_numbers(data)
    stage = normalize_stage(data.shape[1:], data.dtype, center, scale, limit, dtype)
    return StageRunner(data.shape[1:], [stage])(data, take, out, put)


def normalize_stage(
    shape: tuple[int, ...],
    stored: np.dtype[Any],
    center: ArrayLike,
    scale: ArrayLike,
    limit: ArrayLike,
    dtype: DTypeLike,
) -> Stage:
    """Prepare to do what `normalize` does, for steps of this shape and the dtype `stored`."""
    terms = _per_value(shape, center, scale, limit)
    reads, writes = readable_dtype(stored), output_dtype(dtype)
    read_as, write_as = kernel_dtype(reads), kernel_dtype(writes)

    def run(data: Array, take: Rows, out: Array, put: Rows, keys: Keys) -> None:
        _normalize_loop(read_only(data.view(read_as)), take, out.view(write_as), put, terms)

    return Stage(run, reads, writes, shape)


def denormalize(values: Array, center: ArrayLike, scale: ArrayLike) -> Array:
    """Undo `normalize`: compute `y * scale + center` in float64, and return it as float32.

    Args:
        values: Real numbers, with steps along the first axis.
        center: What to add. It broadcasts against one step.
        scale: What to multiply by. It broadcasts against one step.
    """
    require_numbers(values)
    shape, reads = values.shape[1:], readable_dtype(values.dtype)
    terms = _per_value(shape, center, scale)
    routing = route(values, None, None, None, reads=reads, writes=np.dtype("f4"), shape=shape)
    _denormalize_loop(read_only(flat(routing.data)), flat(routing.out), terms)
    return routing.out


def _per_value(shape: tuple[int, ...], *terms: ArrayLike) -> Array:
    """Return a table with a row for each term, and a column for each value of a step."""
    table = np.empty((len(terms), *shape))
    for row, term in enumerate(terms):
        try:
            table[row] = np.broadcast_to(term, shape)
        except ValueError:
            raise UsageError(f"{np.shape(term)} values do not fit steps of {shape}") from None
    return flat(table)


@lazy_kernel
def _normalize_loop(data: Array, take: Rows, out: Array, put: Rows, terms: Array) -> None:
    """Normalise rows of (rows, values). `terms` holds each value's centre, scale and limit."""
    center, scale, limit = terms[0], terms[1], terms[2]
    for i in range(len(take)):
        source, result = data[take[i]], out[put[i]]
        for j in range(len(source)):
            value, bound = (
                (np.float64(intrinsics.widen(source[j])) - center[j]) / scale[j],
                limit[j],
            )
            value = bound if value > bound else value
            value = -bound if value < -bound else value
            result[j] = intrinsics.narrow(np.float32(value), result)


@lazy_kernel
def _denormalize_loop(values: Array, out: Array, terms: Array) -> None:
    """Restore all of (rows, values). `terms` holds each value's centre and scale."""
    center, scale = terms[0], terms[1]
    for i in range(len(values)):
        for j in range(values.shape[1]):
            out[i, j] = np.float64(intrinsics.widen(values[i, j])) * scale[j] + center[j]
