"""The draws of `rollreg.support.randomness`, for use inside kernels."""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

_ATTEMPTS = 10


@register_jitable
def scramble(bits: Any) -> Any:
    """Mix the bits of a number, one to one, with the constants of SplitMix64."""
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31)


@register_jitable
def uniform(key: Any, label: int) -> Any:
    """Return a float from 0 and below 1. Each label gives an independent draw from one key."""
    golden_ratio = np.uint64(0x9E3779B97F4A7C15)
    bits = scramble(scramble(key + golden_ratio) + np.uint64(label) * golden_ratio)
    return (bits >> np.uint64(11)) * 2.0**-53


@register_jitable(error_model="numpy")
def random_box(key: Any, height: int, width: int, ranges: Any, otherwise: Any) -> Any:
    """Draw a box within the image. `ranges` bound its share of the area, and its log aspect."""
    for attempt in range(_ATTEMPTS):
        share = ranges[0] + (ranges[1] - ranges[0]) * uniform(key, 2 + 2 * attempt)
        aspect = math.exp(ranges[2] + (ranges[3] - ranges[2]) * uniform(key, 3 + 2 * attempt))
        area = share * (height * width)
        rows, columns = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
        if 0 < rows <= height and 0 < columns <= width:
            top = int(uniform(key, 0) * (height - rows + 1))
            return top, int(uniform(key, 1) * (width - columns + 1)), rows, columns
    return otherwise
