"""Random numbers that are arithmetic on keys, so that there is no state to save.

A key is a uint64. Equal keys give equal draws on every machine and in every release, which saved
loader states rely on: nothing here may change.
"""

import hashlib
import os
from functools import lru_cache
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Keys: TypeAlias = NDArray[np.uint64]

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


def derive_keys(keys: ArrayLike, label: ArrayLike | str) -> Keys:
    """Return new keys that are independent of `keys`, and of those made with any other label.

    Args:
        keys: Whole numbers from 0 and below 2**64.
        label: Text, or whole numbers that broadcast against the keys.
    """
    number = _text_key(label) if isinstance(label, str) else label
    parents, labels = (np.atleast_1d(np.asarray(x, np.uint64)) for x in (keys, number))
    return _scramble(_scramble(parents + _GOLDEN_RATIO) + labels * _GOLDEN_RATIO)


def uniform(keys: Keys, label: ArrayLike | str) -> NDArray[np.float64]:
    """Return a float from 0 and below 1 for each key. Each label gives an independent draw."""
    return (derive_keys(keys, label) >> np.uint64(11)) * 2.0**-53


def fresh_seed() -> int:
    """Return a seed from the operating system, which forked processes do not share."""
    return int.from_bytes(os.urandom(8), "big")


def _scramble(bits: Keys) -> Keys:
    """Mix the bits of each number, one to one, with the constants of SplitMix64."""
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31)


@lru_cache(maxsize=1024)
def _text_key(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode(errors="surrogatepass")).digest()[:8], "big")


def permutation(count: int, seed: int, epoch: int = 0) -> NDArray[np.int64]:
    """Return a shuffle of `range(count)`, for a seed and an epoch from 0 and below 2**64."""
    return shuffling_stream(seed, epoch).permutation(count)


def shuffling_stream(seed: int, epoch: int) -> np.random.RandomState:
    """Return the generator that `permutation` draws from.

    numpy freezes the stream of `RandomState`, but not that of `Generator`, and a saved loader
    state has to outlive an upgrade of numpy.
    """
    return np.random.RandomState([*divmod(seed, 1 << 32), *divmod(epoch, 1 << 32)])
