"""A hash of a value that is the same in every process, which a pickle's is not."""

import functools
import hashlib
import types
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from rollreg.support.portable import Portable

PLAIN_TYPES = (type(None), bool, int, float, complex, str, bytes, range)
_MAX_DEPTH = 100


def digest(*values: object) -> str:
    """Return a hash of plain data, arrays, and the state of objects.

    A class or a function counts only by its name, and a user's function, in a `Portable`, not at
    all. So equal digests do not prove that code gives equal results.
    """
    return _hash(values, {}, _MAX_DEPTH).hex()[:32]


def _hash(values: Iterable[object], seen: dict[int, tuple[object, bytes]], depth: int) -> bytes:
    """Hash values in turn. `seen` has those met, so a shared or circular one is walked once."""
    hasher = hashlib.sha256()
    for value in values:
        if isinstance(value, PLAIN_TYPES):
            token = ascii(value.item() if isinstance(value, np.generic) else value).encode()
        elif isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            hasher.update(f"{value.dtype.str}{value.shape}".encode())
            token = value.tobytes()
        else:
            if id(value) not in seen:
                seen[id(value)] = value, b"itself"
                seen[id(value)] = value, _hash(_parts(value) if depth else (), seen, depth - 1)
            token = seen[id(value)][1]
        hasher.update(b"%d:" % len(token))
        hasher.update(token)
    return hasher.digest()


def _parts(value: object) -> Iterable[object]:
    match value:
        case list() | tuple():
            return value
        case np.ndarray():
            return [value.shape, *value.flat]
        case Mapping():
            return ["{", *(part for pair in value.items() for part in pair)]
        case set() | frozenset():
            return sorted(map(digest, value))
        case type():
            return [value.__name__]
        case types.FunctionType():
            return [value.__qualname__]
        case Portable():
            return [Portable]
    return [type(value), *_state(value)]


def _state(value: object) -> Iterator[object]:
    """Yield what pickling would keep of an object, but for its cached properties."""
    try:
        recipe = value.__reduce_ex__(2)
    except Exception:  # A lock or an open file: it has no state that describes data.
        return
    for part in [recipe] if isinstance(recipe, str) else recipe[1:5]:
        if isinstance(part, dict):
            yield {
                name: item
                for name, item in part.items()
                if not isinstance(getattr(type(value), str(name), None), functools.cached_property)
            } or None
        else:
            yield list(part) if isinstance(part, Iterator) else part
