"""JSON files, and metadata values kept in JSON without loss."""

import base64
import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from rollreg.errors import DataError, FetchError, UsageError
from rollreg.sources.blame import is_bug
from rollreg.sources.source import Source
from rollreg.spec import as_dtype, is_bfloat16

_TAG = "$type"


def read_json(source: Source) -> Any:
    """Return the content of a JSON file, or raise a `DataError` if it is missing or not JSON."""
    try:
        return json.loads(source.read_bytes())
    except (ValueError, RecursionError) as error:
        raise DataError(f"expected JSON: {error}", source) from error


def require_version(found: object, known: int, file: Source) -> None:
    """Raise a `DataError` that asks for an upgrade unless a file's format version is `known`.

    Args:
        found: The version that the file states.
        known: The version that the caller can read.
        file: What the error names.
    """
    if found != known:
        raise DataError(f"has format version {found!r}: upgrade rollreg to read it", file)


@contextmanager
def interpreting(file: Source) -> Iterator[None]:
    """Turn the errors of a `with` block that picks a parsed file apart into a `DataError`.

    A missing entry, or one of the wrong type or value, is then reported as damage to `file`.
    """
    try:
        yield
    except (DataError, FetchError):
        raise
    except KeyError as error:
        raise DataError(f"damaged: expected an entry for {error}", file) from error
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        if is_bug(error):
            raise
        raise DataError(f"damaged: an entry makes no sense: {error}", file) from error


def to_json(value: Any) -> Any:
    """Turn a value into strict JSON data, from which `from_json` restores it, type and all.

    It may hold None, bool, int, float, str, bytes, lists, tuples, mappings, and numpy's arrays
    and scalars. Anything else is a `UsageError`.
    """
    if isinstance(value, np.ndarray | np.generic):
        return _array_to_json(value)
    if isinstance(value, float) and not math.isfinite(value):
        return {_TAG: "float", "value": repr(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, bytes):
        return {_TAG: "bytes", "value": base64.b64encode(value).decode()}
    if isinstance(value, list):
        return [to_json(item) for item in value]
    if isinstance(value, tuple):
        return {_TAG: "tuple", "value": to_json(list(value))}
    if not isinstance(value, Mapping):
        raise UsageError(f"a value of type {type(value).__name__} cannot be stored")
    if _TAG not in value and all(type(key) is str for key in value):
        return {key: to_json(item) for key, item in value.items()}
    return {_TAG: "dict", "value": to_json([list(pair) for pair in value.items()])}


def _array_to_json(value: Any) -> dict[str, Any]:
    array = np.asarray(value)
    if array.dtype.names or array.dtype.kind == "T":
        raise UsageError(f"an array of {array.dtype} cannot be stored")
    return {
        _TAG: "array" if isinstance(value, np.ndarray) else "scalar",
        "dtype": "bfloat16" if is_bfloat16(array.dtype) else array.dtype.str,
        "shape": list(array.shape),
        "value": to_json(list(array.flat) if array.dtype.hasobject else array.tobytes()),
    }


def from_json(data: Any) -> Any:
    """Restore the value that `to_json` made this data of.

    Other data may raise ValueError or LookupError, which `interpreting` turns into a `DataError`.
    """
    if isinstance(data, list):
        return [from_json(item) for item in data]
    if not isinstance(data, dict):
        return data
    if _TAG not in data:
        return {key: from_json(item) for key, item in data.items()}
    kind, value = data[_TAG], from_json(data["value"])
    if kind not in ("array", "scalar"):
        plain: dict[str, Any] = {
            "float": float, "bytes": base64.b64decode, "tuple": tuple, "dict": dict,
        }  # fmt: skip
        return plain[kind](value)
    dtype = as_dtype(data["dtype"])
    flat = (
        np.fromiter(value, object, len(value)) if dtype.hasobject else np.frombuffer(value, dtype)
    )
    array = flat.reshape(data["shape"]).copy()
    return array if kind == "array" else array[()]
