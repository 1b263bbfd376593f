"""A transform's options as plain data, which a pipeline saves and a cache is keyed by."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from rollreg.errors import UsageError
from rollreg.transforms.apply import Apply
from rollreg.transforms.base import Transform

_FLOAT = "$float"  # JSON has no infinity or NaN, so they are written as {"$float": "inf"}.


def is_built_in(kind: type) -> bool:
    """Return whether a class of transforms is rollreg's own."""
    return kind.__module__.startswith("rollreg.transforms.")


def cache_key(transform: Transform) -> str | None:
    """Return text that is equal, in any process, only for transforms that give the same values.

    Return None for one that is random, or runs a user's code: a subclass, or `Apply`.
    """
    if not is_built_in(type(transform)) or isinstance(transform, Apply) or transform.key_count:
        return None
    return json.dumps([type(transform).__name__, to_json(transform.options())], sort_keys=True)


def to_json(value: Any) -> Any:
    """Return options as data that strict JSON holds exactly, or raise `UsageError`."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, np.dtype):
        return value.name
    if isinstance(value, float) and not math.isfinite(value):
        return {_FLOAT: str(value)}
    if isinstance(value, list | tuple | range):
        return [to_json(item) for item in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: to_json(item) for key, item in value.items()}
    if value is None or isinstance(value, str | int | float):
        return value
    raise UsageError(f"an option of the type {type(value).__name__} cannot be saved as JSON")


def from_json(value: Any) -> Any:
    """Undo `to_json`, but for giving lists in place of tuples and arrays."""
    if isinstance(value, list):
        return [from_json(item) for item in value]
    if isinstance(value, dict):
        if value.keys() == {_FLOAT}:
            return float(value[_FLOAT])
        return {key: from_json(item) for key, item in value.items()}
    return value
