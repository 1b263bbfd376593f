"""The draws of `rollreg.support.randomness`, for use inside kernels."""

from typing import Any

import numpy as np
from numba.extending import register_jitable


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
