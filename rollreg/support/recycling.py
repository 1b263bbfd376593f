"""Reusing the memory of batches and blocks that nothing refers to any more."""

import math
import weakref
from collections import deque
from typing import Any

import numpy as np

from rollreg.spec import Array

_WORTH_RECYCLING = 1 << 18
_ALIGNMENT = 64


class Recycler:
    """Allocates like `np.empty`, without the page faults of fresh memory.

    Memory comes back only when the last array or tensor that views it is gone, which is when
    it would otherwise be freed. So a batch that the user holds is never overwritten.

    Args:
        spare: How many unused buffers to keep.
        largest: The bytes above which an array is not recycled.
    """

    def __init__(self, spare: int, largest: float = math.inf) -> None:
        self._largest = largest
        self._idle: deque[Array] = deque(maxlen=spare)

    def __call__(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        if not _WORTH_RECYCLING <= size <= self._largest or dtype.hasobject:
            return np.empty(shape, dtype)
        memory = self._reuse(size)
        if memory is None:
            padded = np.empty(size + _ALIGNMENT, np.uint8)
            memory = padded[-padded.ctypes.data % _ALIGNMENT :][:size]
        # Its base is a memoryview, so every later view keeps this array alive through `.base`.
        lease = np.frombuffer(memory.data, np.uint8, size)
        weakref.finalize(lease, _give_back, weakref.ref(self), memory).atexit = False
        return lease.view(dtype).reshape(shape)

    def _reuse(self, size: int) -> Array | None:
        for _ in range(len(self._idle)):
            try:
                memory = self._idle.pop()
            except IndexError:  # Another thread took it.
                break
            if size <= len(memory) <= 2 * size:
                return memory
            self._idle.appendleft(memory)
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        return Recycler, (self._idle.maxlen, self._largest)


def _give_back(owner: "weakref.ref[Recycler]", memory: Array) -> None:
    if recycler := owner():
        recycler._idle.append(memory)
