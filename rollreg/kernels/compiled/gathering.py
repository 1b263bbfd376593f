"""The kernel behind `rollreg.kernels.gather`."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from rollreg.kernels.compiler import kernel
from rollreg.spec import Array, Rows


@intrinsic
def _copy(typing_context: Any, target: Any, source: Any) -> Any:
    """Fill `target` from `source` with memcpy. numba's slice assignment goes item by item."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        to = context.make_array(target)(context, builder, arguments[0])
        start = context.make_array(source)(context, builder, arguments[1]).data
        cgutils.raw_memcpy(builder, to.data, start, to.nitems, 1)
        return context.get_dummy_value()

    return types.none(target, source), generate


@kernel
def gather(data: Array, take: Rows, out: Array, put: Rows) -> None:
    """Copy rows of bytes, each run of consecutive rows at once."""
    start = 0
    for end in range(1, len(take) + 1):
        if end == len(take) or take[end] != take[end - 1] + 1 or put[end] != put[end - 1] + 1:
            _copy(out[put[start] : put[end - 1] + 1], data[take[start] : take[end - 1] + 1])
            start = end
