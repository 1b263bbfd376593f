"""rollreg's arithmetic on plain arrays, compiled by numba on first use.

Each function has a numpy twin of the same name in `rollreg.kernels.reference`. Those that work
step by step can gather as they compute: `out[put[i]]` is made from `data[take[i]]`.
"""

from rollreg.kernels.affine import denormalize, normalize
from rollreg.kernels.compiler import kernel
from rollreg.kernels.copying import gather
from rollreg.kernels.pixels import denormalize_pixels, normalize_pixels
from rollreg.kernels.pooling import pool
from rollreg.kernels.returns import discounted_returns
from rollreg.kernels.summaries import Moments, count_digits, moments

__all__ = [
    "Moments",
    "count_digits",
    "denormalize",
    "denormalize_pixels",
    "discounted_returns",
    "gather",
    "kernel",
    "moments",
    "normalize",
    "normalize_pixels",
    "pool",
]
