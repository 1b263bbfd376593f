"""The statistics that LeRobot normalises with.

They cover every step, where LeRobot samples its images, and leave out NaN and infinity. A colour
camera's are per channel and on the scale 0 to 1.
"""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from typing_extensions import Self

import rollreg as rr
from rollreg.kernels import Moments, moments
from rollreg_lerobot.info import Feature
from rollreg_lerobot.values import stored_spec

MOMENTS = ("min", "max", "mean", "std")
QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}

_MAX_DIMENSIONS = 4096  # LeRobot keeps them for each episode, and loads them all at once.
_CAMERA_SHAPE = (3, 1, 1)
# The most values of an episode that are sorted for its quantiles. Of more, a sample is.
_SORTED_VALUES, _SORTED_PIXEL_VALUES = 1 << 20, 1 << 16


def statistics_shape(feature: Feature) -> tuple[int, ...]:
    """Return a shape that broadcasts against a step as LeRobot gives it, with channels first."""
    spec, shape = feature.spec, stored_spec(feature.spec).fixed_shape
    if feature.storage != "values":
        return shape[-1], 1, 1
    if spec.kind == "image" and shape == spec.shape:
        axis = spec.channel_axis
        return (1,) if axis is None else (shape[axis], *[1] * (-1 - axis))
    return shape[-1:] if math.prod(shape) > _MAX_DIMENSIONS else shape or (1,)


def _suits_an_episode(name: str, feature: Feature) -> bool:
    """LeRobot takes any name with "image" for a camera when it merges episodes."""
    shape = statistics_shape(feature)
    return "image" not in name or shape == _CAMERA_SHAPE or feature.is_depth_video


def _scale(feature: Feature) -> int:
    """Return what LeRobot divides a feature's values by before it normalises them."""
    if feature.is_depth_video:
        return 1000 if (feature.details or {}).get("depth_unit") == "m" else 1
    return 1 if feature.storage == "values" else 255


def _as_table(stored: rr.Array, feature: Feature) -> rr.Array:
    """Return steps as a table with a column for each element of their statistics."""
    if feature.spec.channel_axis == -3 and stored.shape[1:] == feature.spec.shape:
        stored = np.moveaxis(stored, -3, -1)
    return stored.reshape(-1, math.prod(statistics_shape(feature)))


class Summary(NamedTuple):
    """The statistics of some steps of a feature, which can be merged with those of others.

    Attributes:
        moments: Of the values as they are stored.
        steps: How many steps they cover.
        shape: The shape that each statistic is written in.
        scale: What each is divided by then.
    """

    moments: Moments
    steps: int
    shape: tuple[int, ...]
    scale: int

    @classmethod
    def from_entry(cls, entry: Mapping[str, Any], steps: int) -> Self:
        """Take an entry for the summary of so many steps, however few it was made from."""
        low, high, mean, std = (np.ravel(entry[key]) for key in MOMENTS)
        finite = np.full(len(mean), float(steps))
        return cls(
            Moments(finite, mean, std**2 * steps, low, high), steps, np.shape(entry["std"]), 1
        )

    def entry(self) -> dict[str, Any]:
        """Return it as LeRobot keeps it. A dimension without a finite value has zeros."""
        finite, mean, squares, low, high = self.moments
        values = low, high, mean, np.sqrt(squares / np.maximum(finite, 1))
        return {
            key: (np.where(finite > 0, value, 0) / self.scale).reshape(self.shape).tolist()
            for key, value in zip(MOMENTS, values, strict=True)
        } | {"count": [self.steps]}

    def to_json(self) -> list[Any]:
        """Return it as plain data, for `from_json`."""
        return [[values.tolist() for values in self.moments], *self[1:]]

    @classmethod
    def from_json(cls, data: list[Any]) -> Self:
        """Restore a summary from what `to_json` returned."""
        values, steps, shape, scale = data
        return cls(Moments(*map(np.array, values)), steps, tuple(shape), scale)


def merge_into(totals: dict[str, Summary], more: Mapping[str, Summary]) -> None:
    """Add more steps to each feature's summary."""
    for name, summary in more.items():
        if total := totals.get(name):
            with _ignoring_overflow():
                merged = total.moments.merge(summary.moments)
            summary = total._replace(moments=merged, steps=total.steps + summary.steps)
        totals[name] = summary


class EpisodeStatistics:
    """Gathers an episode's statistics a chunk of steps at a time, in bounded memory.

    Args:
        length: How many steps of each feature will be added.
        quantiles: Whether the entries have quantiles.

    Attributes:
        summaries: Each feature's, for the statistics of the whole dataset.
    """

    def __init__(self, length: int, quantiles: bool) -> None:
        self._length, self._quantiles = length, quantiles
        self.summaries: dict[str, Summary] = {}
        self._samples: dict[str, list[rr.Array]] = {}

    def add(self, name: str, stored: rr.Array, feature: Feature) -> None:
        """Add a feature's next steps, in the form in which they are stored."""
        table, before = _as_table(stored, feature), self.summaries.get(name)
        with _ignoring_overflow():
            summary = Summary(
                moments(table), len(stored), statistics_shape(feature), _scale(feature)
            )
        merge_into(self.summaries, {name: summary})
        if not _suits_an_episode(name, feature):
            return
        samples = self._samples.setdefault(name, [])
        if self._quantiles:
            rows_a_step = len(table) // len(stored)
            stride = self._stride(table[:rows_a_step], feature)
            rows_before = before.steps * rows_a_step if before else 0
            samples.append(table[-rows_before % stride :: stride].astype(np.float64))

    def _stride(self, step: rr.Array, feature: Feature) -> int:
        most = _SORTED_PIXEL_VALUES if feature.spec.kind == "image" else _SORTED_VALUES
        stride = -(-self._length * step.size // most)
        while math.gcd(stride, len(step)) > 1:  # Else some pixels would never be looked at.
            stride += 1
        return stride

    def entries(self) -> dict[str, dict[str, Any]]:
        """Return each feature's statistics as LeRobot keeps them for an episode."""
        entries = {name: self.summaries[name].entry() for name in self._samples}
        for name, samples in self._samples.items():
            if samples:
                _, _, shape, scale = self.summaries[name]
                values = (_quantiles(np.concatenate(samples)) / scale).reshape(-1, *shape)
                entries[name] |= dict(zip(QUANTILES, values.tolist(), strict=True))
        return entries

    def by_element(
        self, vector: str, names: Sequence[str]
    ) -> tuple[dict[str, Summary], dict[str, dict[str, Any]]]:
        """Return the summaries and entries of scalar features that were added as one vector."""
        whole, entry = self.summaries[vector], self.entries()[vector]
        summaries, entries = {}, {}
        for at, name in enumerate(names):
            own = Moments(*(values[at : at + 1] for values in whole.moments))
            summaries[name] = whole._replace(moments=own, shape=(1,))
            entries[name] = {k: v if k == "count" else v[at : at + 1] for k, v in entry.items()}
        return summaries, entries


def _quantiles(table: rr.Array) -> rr.Array:
    """Return the quantiles of each column's finite values. Without any, they are zeros."""
    finite = np.isfinite(table)
    ordered = np.sort(np.where(finite, table, np.inf), axis=0)
    places = np.outer(list(QUANTILES.values()), np.maximum(finite.sum(axis=0) - 1, 0))
    low, high = (np.take_along_axis(ordered, f(places).astype(int), 0) for f in (np.floor, np.ceil))
    with _ignoring_overflow():
        values = low * (1 - places % 1) + high * (places % 1)
    return np.where(finite.any(axis=0), values, 0)


def _ignoring_overflow() -> np.errstate:
    """The spread of values near the end of float64's range is infinite, which is no fault."""
    return np.errstate(over="ignore", invalid="ignore")


def exact_quantiles(written: rr.Dataset, name: str) -> dict[str, Any]:
    """Return a field's quantiles. LeRobot's own are averages over episodes, and can be far off."""
    with warnings.catch_warnings(), _ignoring_overflow():
        warnings.simplefilter("ignore", rr.RollregWarning)  # NaN is for `check` to report.
        values = rr.stats(written, [name], progress=False)[name].quantile(list(QUANTILES.values()))
    values = np.nan_to_num(values)
    return {key: np.atleast_1d(row).tolist() for key, row in zip(QUANTILES, values, strict=True)}
