"""Pickles of plain data and arrays, read without running any of their code."""

import io
import math
import pickle
import pickletools
from typing import Any

import numpy as np

from rollreg.codecs.npy import parse_header
from rollreg.errors import DataError
from rollreg.sources.blame import blaming
from rollreg.sources.source import Source


class _Dtype:
    """Stands in for `numpy.dtype`, whose own unpickling trusts sizes and flags."""

    def __init__(self, code: str, *flags: object) -> None:
        self.dtype = np.dtype(str(code))
        if self.dtype.kind not in "biufcOSU":
            raise ValueError(f"dtype {code!r} is not allowed")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    """Stands in for `numpy.ndarray`, which would allocate any shape that a pickle names."""

    def __init__(self, *ignored: object) -> None:
        self.array = np.empty(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, kind, fortran_order, data = state
        if kind.dtype.hasobject:
            if not isinstance(data, list) or len(data) != math.prod(shape):
                raise ValueError("an array's shape does not fit its items")
            self.array = np.fromiter(data, object, len(data)).reshape(shape)
        else:
            flat = np.frombuffer(_as_bytes(data), kind.dtype)
            self.array = flat.reshape(shape, order="F" if fortran_order else "C")


def _as_bytes(data: bytes | str) -> bytes:
    """Return an array's data, which Python 2 pickled as a string."""
    return data.encode("latin1") if isinstance(data, str) else data


def _from_buffer(data: bytes, kind: _Dtype, shape: tuple[int, ...], order: str) -> _Array:
    array = _Array()
    array.__setstate__((1, shape, kind, order == "F", data))
    return array


def _scalar(kind: _Dtype, data: bytes) -> Any:
    return (
        np.frombuffer(_as_bytes(data), kind.dtype)[0] if kind.dtype.itemsize else kind.dtype.type()
    )


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "numpy", "dtype":
                return _Dtype
            case "numpy", "ndarray":
                return _Array
            case "numpy.core.multiarray" | "numpy._core.multiarray", "_reconstruct":
                return _Array
            case "numpy.core.multiarray" | "numpy._core.multiarray", "scalar":
                return lambda kind, data: _scalar(kind, data)  # A pickle can set attributes on it.
            case "numpy.core.numeric" | "numpy._core.numeric", "_frombuffer":  # Protocol 5.
                return lambda data, kind, shape, order: _from_buffer(data, kind, shape, order)
            case "_codecs", "encode":  # Protocol 2 has no bytes, and stores them as text.
                return lambda text, encoding: str.encode(text, "latin1")
            case "builtins" | "__builtin__", "bytes":
                return lambda: b""
            case "collections", "OrderedDict":
                return lambda items=(): dict(items)
            case "collections", "defaultdict":
                return lambda factory=None: {}
            case "builtins" | "__builtin__", "list" | "dict":  # The factory of a defaultdict.
                return None
            case "builtins" | "__builtin__", "set":  # Before protocol 4, a set is such a call.
                return lambda items=(): set(items)
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not allowed")


def read_pickled_npy(source: Source) -> Any:
    """Read what `np.save` made of a dict or a list, without running any code from the file.

    Args:
        source: The npy file.

    Returns:
        The saved value. It holds only Python's plain types, and numpy's arrays and scalars.

    Raises:
        DataError: If the file holds no pickle, is damaged, or asks for any other class or function.
    """
    stream = io.BytesIO(source.read_bytes())
    header = parse_header(stream.read, source)
    if not header.dtype.hasobject:
        raise DataError(f"expected pickled objects, found {header.dtype} {header.shape}", source)
    value = _load(stream, source)
    return value.item() if isinstance(value, np.ndarray) and value.shape == () else value


def read_pickle(source: Source) -> Any:
    """Read what `pickle.dump` wrote. It allows and refuses the same as `read_pickled_npy`."""
    return _load(io.BytesIO(source.read_bytes()), source)


def _load(stream: io.BytesIO, source: Source) -> Any:
    """Unpickle from the stream's position on."""
    start = stream.tell()
    with blaming(source, "refused or corrupt pickle"):
        _refuse_large_claims(stream)
        stream.seek(start)
        return _unwrap(_Unpickler(stream, encoding="latin1").load(), {})


def _refuse_large_claims(stream: io.BytesIO) -> None:
    """Refuse a length or memo index beyond the file's size: the unpickler would allocate it."""
    size = len(stream.getbuffer())
    for opcode, argument, _ in pickletools.genops(stream):
        if opcode.name in ("PUT", "LONG_BINPUT", "FRAME") and int(argument or 0) > size:
            raise ValueError(f"{opcode.name} {argument} is more than the file can hold")


def _unwrap(value: Any, seen: dict[int, Any]) -> Any:
    """Replace the stand-ins, visiting a value that is referred to many times only once."""
    if not isinstance(value, _Array | dict | list | tuple):
        return value
    if id(value) not in seen:
        result: Any
        if isinstance(value, dict):
            result = {key: _unwrap(item, seen) for key, item in value.items()}
        elif not isinstance(value, _Array):
            result = type(value)(_unwrap(item, seen) for item in value)
        elif value.array.dtype.hasobject:
            items = (_unwrap(item, seen) for item in value.array.flat)
            result = np.fromiter(items, object, value.array.size).reshape(value.array.shape)
        else:
            result = value.array
        seen[id(value)] = result
    return seen[id(value)]
