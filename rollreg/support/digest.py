"""A hash of a value that is the same in every process, which a pickle's is not."""

import dis
import functools
import hashlib
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

import numpy as np

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range)
_MAX_DEPTH = 100


def digest(*values: object) -> str:
    """Hash plain data, arrays, objects by their state, and the user's functions by their code."""
    return _hash(values, {}, _MAX_DEPTH).hex()[:32]


def _hash(values: Iterable[object], seen: dict[int, tuple[object, bytes]], depth: int) -> bytes:
    """`seen` has each value that was met, so that a shared or circular one is walked once."""
    hasher = hashlib.sha256()
    for value in values:
        if isinstance(value, _PLAIN):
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
            return [_class_digest(value)]
        case types.BuiltinFunctionType():
            return [value.__name__, value.__self__]
        case types.ModuleType() | np.ufunc():
            return [value.__name__]
        case types.CodeType():
            return [value.co_code, value.co_consts, value.co_names]
        case types.FunctionType():
            return _function_parts(value)
        case types.MethodType():
            return [value.__func__, value.__self__]
        case functools.partial():
            return [value.func, value.args, value.keywords]
    return [type(value), *_state(value)]


def _state(value: object) -> Iterator[object]:
    """What pickling would keep, but for what the value has merely cached."""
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


def _is_library(module: str | None) -> bool:
    """Whether code is known by its name, so that an upgrade does not change a digest."""
    package = (module or "").partition(".")[0]
    return package in sys.stdlib_module_names or package in ("numpy", "rollreg")


@functools.lru_cache(maxsize=256)
def _class_digest(cls: type) -> str:
    methods = (
        method.__code__
        for base in cls.__mro__
        if not _is_library(base.__module__)
        for _, method in sorted(vars(base).items())
        if isinstance(method, types.FunctionType)
    )
    return digest(cls.__name__, *methods)


def _function_parts(function: types.FunctionType) -> list[object]:
    """A function's code, with the values that it closes over and the globals that it names."""
    parts: list[object] = [function.__code__, function.__defaults__, function.__kwdefaults__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            parts.append(cell.cell_contents)
    if not _is_library(function.__module__):
        for value in map(function.__globals__.get, _global_names(function.__code__)):
            # Following calls into other modules would end in hashing whole libraries.
            imported = isinstance(value, types.FunctionType | type) and (
                value.__module__ != function.__module__
            )
            parts.append(None if imported else value)
    return parts


def _global_names(code: types.CodeType) -> Iterator[str]:
    yield from (op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _global_names(constant)
