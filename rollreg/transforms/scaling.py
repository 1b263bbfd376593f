"""Turning statistics, rollreg's own or a trainer's saved ones, into centres and scales."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rollreg.codecs.json_values import read_json
from rollreg.errors import DataError, UsageError, WrongTypeError
from rollreg.sources.locating import locate
from rollreg.spec import Array
from rollreg.support.names import abridged, unknown_name
from rollreg.transforms.dimensions import Names

_NEEDS = {"mean_std": ("mean", "std"), "min_max": ("min", "max"), "q01_q99": ("q01", "q99")}
_STATISTICS = [name for pair in _NEEDS.values() for name in pair]


class Scaling(NamedTuple):
    """What to subtract from each dimension of a field, and what to divide it by.

    Attributes:
        field: The field's name.
        center: NaN where a dimension has no finite value.
        scale: 1 where it is constant.
        is_constant: Where it has no spread, if that is worth a warning.
        names: The names of the dimensions, if the statistics have them.
        channels_first: Whether the dimensions are the channels of images (..., C, H, W).
    """

    field: str
    center: Array
    scale: Array
    is_constant: Array
    names: Names = None
    channels_first: bool = False


def scaling_of(stats: Any, method: str, field: str | None) -> Scaling:
    """Return the scaling by a method, from any statistics that `Normalize.from_stats` takes."""
    if not isinstance(method, str):
        raise WrongTypeError(f"method is one of {', '.join(_NEEDS)}, not {method!r}")
    spelled = {name.replace("_", ""): name for name in _NEEDS}.get(re.sub(r"[-/_]", "", method))
    if spelled is None:
        raise unknown_name("normalisation method", method, list(_NEEDS))
    stats = _of_one_field(stats, field)
    if isinstance(stats, Mapping):
        return _from_saved(stats, spelled, field or "")
    if spelled == "mean_std":
        center, scale = stats.mean, stats.std
    else:
        low, high = stats.quantile([0.01, 0.99]) if spelled == "q01_q99" else (stats.min, stats.max)
        center, scale = _from_range(low, high, stats.min, stats.max)
    is_constant, names = _has_no_spread(center, scale), getattr(stats, "names", None)
    scale, names = np.where(is_constant, 1.0, scale), names and tuple(names)
    center = np.array(center, np.float64)
    return Scaling(stats.field, center, scale, is_constant, names, stats.channel_axis == -3)


def _of_one_field(stats: Any, field: str | None) -> Any:
    """Return one field's statistics: rollreg's own object, or a mapping of saved ones."""
    if isinstance(stats, str | os.PathLike):
        source = locate(stats)
        if not isinstance(stats := read_json(source), dict):
            raise DataError("expected statistics, as a JSON object", source)
    if isinstance(stats, Mapping) and not _is_saved_field(stats):
        fields = _by_field(stats.get("norm_stats", stats))
        if field is None:
            raise UsageError(
                "pass the statistics of one field, such as rr.stats(ds)['action'], or choose one "
                f"of {abridged(list(fields))} with field="
            )
        if field not in fields:
            raise unknown_name("field", field, list(fields))
        stats = fields[field]
    if hasattr(stats, "quantile") and hasattr(stats, "field"):
        return stats
    saved = stats if isinstance(stats, Mapping) else getattr(stats, "__dict__", {})
    if not _is_saved_field(saved):
        raise UsageError("pass the statistics of one field, such as rr.stats(ds)['action']")
    return saved


def _is_saved_field(stats: Mapping[str, Any]) -> bool:
    values = [stats[name] for name in _STATISTICS if name in stats]
    return any(not isinstance(v, Mapping) and not hasattr(v, "field") for v in values)


def _by_field(stats: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return statistics by field, also if they have a checkpoint's keys, like "action.mean"."""
    fields: dict[str, dict[str, Any]] = {}
    for key, value in stats.items():
        field, _, statistic = str(key).rpartition(".")
        if statistic in _STATISTICS and hasattr(value, "shape"):
            fields.setdefault(field, {})[statistic] = value
    return fields or stats


def _from_saved(stats: Mapping[str, Any], method: str, field: str) -> Scaling:
    """Return the scaling that the trainer which saved these statistics applies."""
    try:
        saved = {n: _as_floats(stats[n]) for n in _STATISTICS if stats.get(n) is not None}
    except (TypeError, ValueError) as error:
        raise UsageError(f"the saved statistics are not arrays of numbers: {error}") from None
    if len({values.shape for values in saved.values()}) > 1:
        raise UsageError("the saved statistics differ in shape")
    if not all(name in saved for name in _NEEDS[method]):
        raise UsageError(f"{method} needs {_NEEDS[method]}, but the statistics have {list(saved)}")
    if next(iter(saved.values())).shape[1:] == (1, 1):
        raise UsageError(
            "these are statistics of images on a scale from 0 to 1: pass their mean and std to "
            "NormalizePixels"
        )
    first, second = (saved[name] for name in _NEEDS[method])
    # openpi, which saves no bounds, adds this to every spread. LeRobot adds 1e-8 to a std.
    has_bounds = "min" in saved or "q01" not in stats
    if method == "mean_std":
        center, scale = first, second + (1e-8 if has_bounds else 1e-6)
        is_constant = _has_no_spread(first, second)
    else:
        center, scale = _from_range(
            first, second, saved.get("min", first), saved.get("max", second)
        )
        is_constant, more = _has_no_spread(center, scale), 0 if has_bounds else 1e-6 / 2
        # Both trainers turn a constant into -1, so that is what a checkpoint expects.
        center, scale = center + np.where(is_constant, 1, more), scale + more
    scale = np.where(is_constant, 1.0, scale)
    return Scaling(field, np.array(center), scale, np.zeros(scale.shape, bool))


def _as_floats(values: Any) -> Array:
    """Return saved values as float64. A scalar field's are saved with an axis, which is dropped."""
    array = np.array(values.tolist() if hasattr(values, "tolist") else values, np.float64)
    return array.reshape(()) if array.shape == (1,) else array


def _from_range(low: Array, high: Array, least: Array, most: Array) -> tuple[Array, Array]:
    """Map a range to -1..1. Where it is empty, as for a gripper that rarely moves, use all."""
    is_empty = _has_no_spread(low / 2 + high / 2, high / 2 - low / 2)
    low, high = np.where(is_empty, least, low), np.where(is_empty, most, high)
    return low / 2 + high / 2, high / 2 - low / 2


def _has_no_spread(center: Array, scale: Array) -> Array:
    """Return where a spread is only rounding, which dividing by it would blow up."""
    return np.asarray((scale <= np.abs(center) * 1e-12) | (scale < np.finfo(np.float32).tiny))
