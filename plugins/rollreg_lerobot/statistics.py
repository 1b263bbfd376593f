"""The statistics that LeRobot normalises with, as an array with a record for each episode.

They cover every step, where LeRobot samples its images, and leave out NaN and infinity. A colour
camera's are per channel and on the scale 0 to 1. A record has, for one feature:

- `values`: a row for each of `KEYS`, in the shape that LeRobot keeps, and zeros without any values;
- `weight`: how many finite values each element stands for, by which records are merged;
- `count`: the steps that it was made from.
"""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

import rollreg as rr
from rollreg.columns import group_by
from rollreg.kernels import Moments, moments
from rollreg_lerobot.batching import groups
from rollreg_lerobot.info import Feature
from rollreg_lerobot.values import as_stored, stored_spec

MOMENTS = ("min", "max", "mean", "std")
QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
KEYS = (*MOMENTS, *QUANTILES)

_MAX_DIMENSIONS = 4096  # LeRobot keeps them for each episode, and loads them all at once.
# The most values of an episode that are sorted for its quantiles. Of more, a sample is.
_SORTED_VALUES, _SORTED_PIXEL_VALUES = 1 << 20, 1 << 16


def statistics_shape(feature: Feature) -> tuple[int, ...]:
    """Return a shape that broadcasts against a step as LeRobot gives it, with channels first."""
    spec, shape = feature.spec, stored_spec(feature.spec).fixed_shape
    if feature.is_camera:
        return shape[-1], 1, 1
    if spec.kind == "image" and shape == spec.shape:
        axis = spec.channel_axis
        return (1,) if axis is None else (shape[axis], *[1] * (-1 - axis))
    return shape[-1:] if math.prod(shape) > _MAX_DIMENSIONS else shape or (1,)


def record_type(shape: tuple[int, ...]) -> np.dtype[Any]:
    """Return the dtype of one feature's records."""
    return np.dtype(
        [("values", "f8", (len(KEYS), *shape)), ("weight", "f8", shape), ("count", "i8")]
    )


def is_listed(name: str, feature: Feature) -> bool:
    """Return whether each episode's statistics of a feature go into the list of episodes.

    LeRobot takes any name with "image" for a camera when it merges them, and fails on other shapes.
    """
    return "image" not in name or statistics_shape(feature) == (3, 1, 1) or feature.is_depth


def as_entry(record: Any, *, quantiles: bool) -> dict[str, Any]:
    """Return a record as LeRobot keeps it."""
    values = dict(zip(KEYS, record["values"].tolist(), strict=True))
    entry = {key: values[key] for key in MOMENTS} | {"count": [int(record["count"])]}
    return entry | {key: values[key] for key in QUANTILES if quantiles}


def from_entry(entry: Mapping[str, Any], shape: tuple[int, ...], steps: int) -> rr.Array:
    """Return an entry as one record that stands for so many steps, however few it was made from."""
    records = np.zeros(1, record_type(shape))
    for row, key in enumerate(KEYS):
        if key in entry or key in MOMENTS:
            records["values"][0, row] = np.reshape(entry[key], shape)
    records["weight"], records["count"] = steps, entry.get("count", [steps])[0]
    return records


def merged(records: rr.Array) -> rr.Array:
    """Return one record for all the steps of several. It has no quantiles."""
    weights, (low, high, means, spreads) = records["weight"], records["values"].swapaxes(0, 1)[:4]
    present, shares = weights > 0, weights / np.maximum(weights.sum(axis=0), 1)
    with _ignoring_overflow():
        mean = (shares * means).sum(axis=0)
        variance = np.where(present, shares * (spreads**2 + (means - mean) ** 2), 0).sum(axis=0)
    low, high = np.where(present, low, np.inf).min(0), np.where(present, high, -np.inf).max(0)
    total = np.zeros(1, records.dtype)
    total["values"][0, :4] = np.where(present.any(axis=0), [low, high, mean, np.sqrt(variance)], 0)
    total["weight"], total["count"] = weights.sum(axis=0), records["count"].sum()
    return total


class Gatherer:
    """Gathers one feature's statistics for each episode of a group, in bounded memory.

    Args:
        feature: What the steps are.
        lengths: The steps of each episode. Only a lone episode may come in several batches.
    """

    def __init__(self, feature: Feature, lengths: rr.Rows) -> None:
        self._feature, self._lengths, self._shape = feature, lengths, statistics_shape(feature)
        self._records = np.zeros(len(lengths), record_type(self._shape))
        self._records["count"] = lengths
        self._moments: Moments | None = None
        self._samples: list[rr.Array] = []
        self._rows_seen = 0

    def add(self, stored: rr.Array) -> None:
        """Add the next steps, in the form in which they are stored."""
        spec = self._feature.spec
        if spec.channel_axis == -3 and stored.shape[1:] == spec.shape:
            stored = np.moveaxis(stored, -3, -1)
        steps = stored.reshape(len(stored), -1, math.prod(self._shape))
        starts = self._lengths.cumsum() - self._lengths
        with _ignoring_overflow():
            if len(starts) == 1:
                self._add_to_episode(0, steps)
            elif steps.shape[1] > 1:
                for episode, own in enumerate(np.split(steps, starts[1:])):
                    self._add_to_episode(episode, own)
            else:  # A few calls of numpy serve all the episodes of one length.
                for length, episodes in group_by(self._lengths):
                    self._describe(episodes, steps[starts[episodes, None] + np.arange(length), 0])

    def records(self) -> rr.Array:
        """Return a record for each episode, once all their steps were added."""
        return self._records

    def _add_to_episode(self, episode: int, steps: rr.Array) -> None:
        table, length = steps.reshape(-1, steps.shape[2]), self._lengths.item(episode)
        own = moments(table)
        self._moments = self._moments.merge(own) if self._moments else own
        most = _SORTED_PIXEL_VALUES if self._feature.spec.kind == "image" else _SORTED_VALUES
        stride = -(-length * steps[0].size // most)
        while math.gcd(stride, steps.shape[1]) > 1:  # Else some pixels would never be sampled.
            stride += 1
        self._samples.append(table[-self._rows_seen % stride :: stride].astype(np.float64))
        self._rows_seen += len(table)
        if self._rows_seen == length * steps.shape[1]:
            finite, mean, squares, low, high = self._moments
            quantiles = _quantiles(*_sorted(np.concatenate(self._samples)[None]))[0]
            values = [low, high, mean, np.sqrt(squares / np.maximum(finite, 1)), *quantiles]
            self._store([episode], np.array([values]), finite[None])
            self._moments, self._samples, self._rows_seen = None, [], 0

    def _describe(self, episodes: rr.Rows, steps: rr.Array) -> None:
        """Store the records of episodes of one length, from (episodes, steps, elements)."""
        ordered, finite = _sorted(steps)
        counted, divisor = ordered < np.inf, np.maximum(finite, 1)[..., None]
        mean = np.where(counted, ordered / divisor, 0).sum(axis=-1)
        variance = np.where(counted, (ordered - mean[..., None]) ** 2 / divisor, 0).sum(axis=-1)
        high = np.take_along_axis(ordered, divisor - 1, -1)[..., 0]
        mean = mean.clip(ordered[..., 0], high)  # Rounding must not give a constant a spread.
        first = np.stack(
            [ordered[..., 0], high, mean, np.sqrt(variance) * (high > ordered[..., 0])], axis=1
        )
        self._store(episodes, np.concatenate([first, _quantiles(ordered, finite)], axis=1), finite)

    def _store(self, episodes: Any, values: rr.Array, finite: rr.Array) -> None:
        values = np.where(finite[:, None] > 0, values, 0) / _scale(self._feature)
        self._records["values"][episodes] = values.reshape(-1, len(KEYS), *self._shape)
        rows_a_step = math.prod(stored_spec(self._feature.spec).fixed_shape) // finite.shape[1]
        self._records["weight"][episodes] = finite.reshape(-1, *self._shape) / rows_a_step


def _scale(feature: Feature) -> int:
    """Return what LeRobot divides a feature's values by before it normalises them."""
    if not feature.is_depth:
        return 255 if feature.is_camera else 1
    is_in_metres = (feature.details or {}).get("depth_unit") == "m"
    return 1000 if feature.storage == "video" and is_in_metres else 1


def _sorted(steps: rr.Array) -> tuple[rr.Array, rr.Rows]:
    """Return (episodes, elements, steps) with the finite values sorted first, and their count."""
    values = np.array(steps.swapaxes(1, 2), np.float64, order="C")
    finite = np.isfinite(values)
    values[~finite] = np.inf
    values.sort()
    return values, finite.sum(axis=-1)


def _quantiles(ordered: rr.Array, finite: rr.Rows) -> rr.Array:
    """Return (episodes, quantiles, elements) from what `_sorted` gives, or zeros without values."""
    places = np.maximum(finite - 1, 0)[..., None] * list(QUANTILES.values())
    low, high = (
        np.take_along_axis(ordered, f(places).astype(int), -1) for f in (np.floor, np.ceil)
    )
    values = low * (1 - places % 1) + high * (places % 1)
    return np.where(finite[..., None] > 0, values, 0).swapaxes(1, 2)


def _ignoring_overflow() -> np.errstate:
    """The spread of values near the end of float64's range is infinite, which is no fault."""
    return np.errstate(over="ignore", invalid="ignore")


def has_exact_quantiles(feature: Feature) -> bool:
    """Return whether `meta/stats.json` has quantiles for a feature: one for each of its values."""
    spec = stored_spec(feature.spec)
    is_plain = feature.storage == "values" and feature.spec.kind == "array"
    return is_plain and statistics_shape(feature) == (spec.shape or (1,))


def exact_entry(data: rr.Dataset, name: str) -> dict[str, Any]:
    """Return a field's statistics. LeRobot's own quantiles come from episodes', and are far off."""
    with warnings.catch_warnings(), _ignoring_overflow():
        warnings.simplefilter("ignore", rr.RollregWarning)  # NaN is for `check` to report.
        stats = rr.stats(data, [name], progress=False)[name]
        values = [
            *(getattr(stats, key) for key in MOMENTS),
            *stats.quantile(list(QUANTILES.values())),
        ]
    rows = (np.nan_to_num(np.atleast_1d(row).astype(np.float64)) for row in values)
    return {key: row.tolist() for key, row in zip(KEYS, rows, strict=True)}


def feature_statistics(data: rr.Dataset, name: str, feature: Feature) -> dict[str, Any]:
    """Return a field's entry for `meta/stats.json`, from all its steps."""
    if has_exact_quantiles(feature) and feature.spec.dtype.kind != "c":
        return exact_entry(data, name) | {"count": [len(data)]}
    totals = []
    for group in groups(data, [name]):
        gatherer = Gatherer(feature, group.lengths)
        for steps, _ in group.batches(data, [name]):
            gatherer.add(as_stored(steps[name]))
        totals.append(merged(gatherer.records()))
    return as_entry(merged(np.concatenate(totals))[0], quantiles=False)
