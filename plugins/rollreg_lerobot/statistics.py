"""The statistics that LeRobot normalises with.

They cover every step, where LeRobot samples its images, and leave out NaN and infinity. A
camera's are per channel and on the scale 0 to 1.
"""

import math
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

import rollreg as rr
from rollreg.kernels import Moments, moments
from rollreg_lerobot.info import Feature
from rollreg_lerobot.values import stored_spec

_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_MAX_DIMENSIONS = 4096  # LeRobot keeps them for each episode, and loads them all at once.
_CAMERA_SHAPE = (3, 1, 1)


def statistics_shape(feature: Feature) -> tuple[int, ...]:
    """It broadcasts against a step as LeRobot gives it: a camera's has its channels first."""
    spec, shape = feature.spec, stored_spec(feature.spec).fixed_shape
    if feature.storage != "values":
        return shape[-1], 1, 1
    if spec.kind == "image" and shape == spec.shape:
        axis = spec.channel_axis
        return (1,) if axis is None else (shape[axis], *[1] * (-1 - axis))
    return shape[-1:] if math.prod(shape) > _MAX_DIMENSIONS else shape or (1,)


def suits_an_episode(name: str, shape: tuple[int, ...]) -> bool:
    """LeRobot takes any name with "image" for a colour camera when it merges episodes."""
    return "image" not in name or shape == _CAMERA_SHAPE


class Summary(NamedTuple):
    """The statistics of some steps of a feature, which can be merged with those of others."""

    moments: Moments
    steps: int
    shape: tuple[int, ...]
    scale: int

    @classmethod
    def of(cls, stored: rr.Array, feature: Feature) -> Self:
        """Summarise steps in the form in which they are stored."""
        shape, camera = statistics_shape(feature), feature.storage != "values"
        if feature.spec.channel_axis == -3 and stored.shape[1:] == feature.spec.shape:
            stored = np.moveaxis(stored, -3, -1)
        table = stored.reshape(-1, math.prod(shape))
        with _overflowing():
            return cls(moments(table), len(stored), shape, 255 if camera else 1)

    def entry(self) -> dict[str, Any]:
        """As LeRobot keeps it. A dimension without a finite value has zeros."""
        finite, mean, squares, low, high = self.moments
        std = np.sqrt(squares / np.maximum(finite, 1))
        values = {"min": low, "max": high, "mean": mean, "std": std}
        return {
            key: (np.where(finite > 0, value, 0) / self.scale).reshape(self.shape).tolist()
            for key, value in values.items()
        } | {"count": [self.steps]}

    def to_json(self) -> list[Any]:
        """As plain data, for `from_json`."""
        return [[values.tolist() for values in self.moments], *self[1:]]

    @classmethod
    def from_json(cls, data: list[Any]) -> Self:
        """The inverse of `to_json`."""
        values, steps, shape, scale = data
        return cls(Moments(*map(np.array, values)), steps, tuple(shape), scale)


def merge_into(totals: dict[str, Summary], more: Mapping[str, Summary]) -> None:
    """Add more steps to each feature's summary."""
    for name, summary in more.items():
        if total := totals.get(name):
            with _overflowing():
                merged = total.moments.merge(summary.moments)
            summary = total._replace(moments=merged, steps=total.steps + summary.steps)
        totals[name] = summary


def _overflowing() -> np.errstate:
    """The spread of values near the end of float64's range is infinite, which is no fault."""
    return np.errstate(over="ignore", invalid="ignore")


def quantiles(written: rr.Dataset, name: str) -> dict[str, Any]:
    """A field's exact quantiles. LeRobot's own are averages over episodes, and can be far off."""
    with warnings.catch_warnings(), _overflowing():
        warnings.simplefilter("ignore", rr.RollregWarning)  # NaN is for `check` to report.
        values = rr.stats(written, [name], progress=False)[name].quantile(list(_QUANTILES.values()))
    values = np.nan_to_num(values)
    return {key: np.atleast_1d(row).tolist() for key, row in zip(_QUANTILES, values, strict=True)}
