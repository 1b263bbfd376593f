"""Steps as rows of bytes, all of one length."""

import math

import numpy as np

from rollreg.spec import Array, Spec

_TEXT_BYTES = 512  # Longer texts are not cached.
_END_OF_TEXT = b"."  # numpy drops trailing zero bytes, which a text may have of its own.


def row_size(spec: Spec) -> int:
    """Return the bytes that a step takes in the cache, or 0 if such steps cannot be kept."""
    if spec.varies:
        return 0
    item = _TEXT_BYTES if spec.dtype.hasobject else spec.dtype.itemsize
    return max(1, math.prod(spec.fixed_shape) * item)  # An empty step is cached with its fellows.


def as_bytes(steps: Array) -> Array:
    """Return steps as uint8 (steps, bytes).

    Raises:
        OverflowError: A text is too long.
    """
    if not steps.size:
        return np.zeros((len(steps), 1), np.uint8)
    if not steps.dtype.hasobject:
        return np.ascontiguousarray(steps).reshape(len(steps), -1).view(np.uint8)
    texts = [text.encode(errors="surrogatepass") + _END_OF_TEXT for text in steps.flat]
    if max(map(len, texts)) > _TEXT_BYTES:
        raise OverflowError("a text is too long to be cached")
    return np.array(texts, f"S{_TEXT_BYTES}").reshape(len(steps), -1).view(np.uint8)


def as_steps(rows: Array, spec: Spec, valid: Array) -> Array:
    """Undo `as_bytes`. The rows that are not `valid` come out as arbitrary steps."""
    shape = len(rows), *spec.fixed_shape
    if 0 in shape:
        return np.empty(shape, spec.dtype)
    if not spec.dtype.hasobject:
        return rows.view(spec.dtype).reshape(shape)
    stored = rows.view(f"S{_TEXT_BYTES}")
    steps = np.empty(stored.shape, object)
    steps[valid] = [
        [text[:-1].decode(errors="surrogatepass") for text in step]
        for step in stored[valid].tolist()
    ]
    return steps.reshape(shape)
