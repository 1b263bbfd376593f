"""Copying chosen steps, which is how windows and shuffled batches are made."""

import numpy as np
from numpy.typing import ArrayLike

from rollreg.kernels.arguments import flat, frozen, route
from rollreg.kernels.compiler import compiled
from rollreg.spec import Array


def gather(
    data: Array, take: ArrayLike, *, out: Array | None = None, put: ArrayLike | None = None
) -> Array:
    """Return `data[take]`, or write it to `out[put]`.

    Args:
        data: (steps, ...) of any dtype.
        take: Rows of `data`. Without `out` it may have any shape, such as (windows, offsets).
        out: Receives the steps, in its own dtype.
        put: Rows of `out`.
    """
    take = np.asarray(take)
    if out is None and take.ndim != 1:
        return gather(data, take.reshape(-1), put=put).reshape(*take.shape, *data.shape[1:])
    native = data.dtype if data.dtype.isnative else data.dtype.newbyteorder("=")
    dtype = native if out is None else out.dtype
    data, take, out, put = route(
        data, take, out, put, reads=dtype, writes=dtype, shape=data.shape[1:], unaligned=True
    )
    if dtype.hasobject:  # References have to be counted, which a copy of bytes would not do.
        out[put] = data[take]
    elif data.size and out.size:
        source, target = frozen(flat(data).view(np.uint8)), flat(out).view(np.uint8)
        compiled("gathering").gather(source, take, target, put)
    return out
