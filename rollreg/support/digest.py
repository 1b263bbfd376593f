"""A hash of a value that is the same in every process, which a pickle's is not."""

import functools
import hashlib
import types
from collections.abc import Iterator, Mapping

import numpy as np

_MAX_DEPTH = 16  # Also ends a walk through values that refer to themselves.


def digest(*values: object) -> str:
    """Hash plain data, arrays, objects by their state, and functions by their code."""
    hasher = hashlib.sha256()
    for token in _tokens(values, _MAX_DEPTH):
        hasher.update(b"%d:" % len(token))
        hasher.update(token)
    return hasher.hexdigest()[:32]


def _tokens(value: object, depth: int) -> Iterator[bytes]:
    if value is None or isinstance(value, bool | int | float | complex | str | bytes | range):
        yield ascii(value.item() if isinstance(value, np.generic) else value).encode()
    elif isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        yield f"{value.dtype.name}{value.shape}".encode()
        yield value.tobytes()
    elif depth:
        parts = _parts(value)
        yield b"(%d" % len(parts)
        for part in parts:
            yield from _tokens(part, depth - 1)


def _parts(value: object) -> list[object]:
    match value:
        case list() | tuple():
            return list(value)
        case np.ndarray():
            return [value.shape, *value.flat]
        case Mapping():
            return list(value.items())
        case set() | frozenset():
            return [*sorted(map(digest, value))]
        case type() | types.ModuleType() | types.BuiltinFunctionType() | np.ufunc():
            return [value.__name__]
        case types.CodeType():
            return [value.co_code, value.co_consts, value.co_names]
        case types.FunctionType():
            return _function_parts(value)
        case types.MethodType():
            return [value.__func__, value.__self__]
        case functools.partial():
            return [value.func, value.args, value.keywords]
    try:
        return [type(value).__qualname__, value.__reduce_ex__(2)[1:3]]
    except TypeError:  # A lock or an open file: it has no state that describes data.
        return [type(value).__qualname__]


def _function_parts(function: types.FunctionType) -> list[object]:
    """A function's code, with the values that it closes over and the constants that it names."""
    named = (function.__globals__.get(name) for name in function.__code__.co_names)
    constants = [v for v in named if isinstance(v, int | float | str | tuple | np.ndarray)]
    captured = [cell.cell_contents for cell in function.__closure__ or ()]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, constants, captured]
