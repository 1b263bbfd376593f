"""Checking the arguments of a dataset's methods."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rollreg.dataset.mapping import Request
from rollreg.errors import OutOfRangeError, UsageError, WrongTypeError
from rollreg.kernels.arguments import indices
from rollreg.spec import Rows
from rollreg.support.names import require_known_fields
from rollreg.transforms.base import Transform
from rollreg.transforms.samples import SampleTransform


def by_field(given: Mapping[str, Any], what: str) -> Mapping[str, Any]:
    """Return the argument if it is a mapping. `what` says in an error what its values should be."""
    if not isinstance(given, Mapping):
        raise WrongTypeError(f"expected a dict like {{field: {what}}}, not {given!r}")
    return given


def positions(values: ArrayLike, count: int) -> Rows:
    """Return positions among `count` items as checked indices. Negative ones count from the end."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise UsageError(f"expected a list of whole numbers: {error}") from None
    if array.dtype.kind == "i":
        array = array.astype(np.int64, copy=False)
        array = np.where((array < 0) & (array >= -count), array + count, array)
    try:
        return indices(array, count)
    except IndexError as error:
        advice = ". For a mask, pass np.flatnonzero(mask)" if array.dtype == bool else ""
        raise OutOfRangeError(f"{error}{advice}") from None


def require_function(given: object, action: str) -> None:
    """Raise an error unless the argument of an action can be called."""
    if not callable(given):
        raise WrongTypeError(f"{action} takes a function of an episode, not {given!r}")


def map_requests(transforms: Mapping[Any, object], fields: Collection[str]) -> list[Request]:
    """Return what `Dataset.map` was given, as one request for each transform."""
    requests = []
    for key, given in by_field(transforms, "transform").items():
        names = key if isinstance(key, tuple) and key else (key,)
        require_known_fields(names, fields)
        requests += [Request(names, transform) for transform in _chain(names[0], given)]
    return requests


def _chain(field: str, given: object) -> list[Transform]:
    """Return the transforms that `Dataset.map` was given for a field, as a flat list."""
    if isinstance(given, list | tuple):
        return [transform for item in given for transform in _chain(field, item)]
    if isinstance(given, SampleTransform):
        raise UsageError(
            f"{given!r} acts on whole samples: pass it to map_samples, not for {field!r}"
        )
    if not isinstance(given, Transform):
        raise UsageError(f"{field!r} needs a Transform; wrap a function in transforms.Apply")
    return [given]
