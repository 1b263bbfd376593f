"""Normalising vectors by their statistics."""

from __future__ import annotations

import json
import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from rollreg import kernels
from rollreg.codecs.json_values import read_json, require_version
from rollreg.errors import DataError, RollregWarning, UsageError, WrongTypeError
from rollreg.kernels.affine import normalize_stage
from rollreg.kernels.arguments import output_dtype, require_numbers
from rollreg.kernels.stages import Stage
from rollreg.roles.vocabulary import Meaning
from rollreg.sources.locating import Location, locate
from rollreg.spec import Array, Spec
from rollreg.support.durable import write_atomically
from rollreg.support.names import abridged, unknown_name
from rollreg.transforms.base import shifted
from rollreg.transforms.staged import StagedTransform

FILE_VERSION = 1
_FILE_KIND = "rollreg-normalizer"
_METHODS = ("mean_std", "min_max", "q01_q99")


class _Statistics(Protocol):
    field: str
    mean: Array
    std: Array
    min: Array
    max: Array
    channel_axis: int | None

    def quantile(self, q: ArrayLike) -> Array: ...


class Normalize(StagedTransform):
    """Compute `(x - center) / scale` for each dimension, in float64.

    `from_stats` makes one from a dataset's statistics, `inverse` undoes it on a policy's output,
    and `save` and `load` carry it to another process.

    Args:
        center: What to subtract. It broadcasts against the last axes of a step.
        scale: What to divide by, which broadcasts in the same way.
        limit: Results are clipped to plus or minus this. By default they are not clipped.
        dtype: The dtype of the result: float32, float16 or bfloat16.

    Example:
        >>> scale = rr.transforms.Normalize(center=[1, 10], scale=[2, 5])
        >>> scale([3, 0]).tolist(), scale.inverse([1, -2]).tolist()
        ([1.0, -2.0], [3.0, 0.0])
    """

    def __init__(
        self,
        center: ArrayLike,
        scale: ArrayLike,
        *,
        limit: ArrayLike = np.inf,
        dtype: DTypeLike = np.float32,
    ) -> None:
        try:
            terms = np.array(np.broadcast_arrays(center, scale, limit), np.float64)
        except ValueError as error:
            raise UsageError(f"center, scale and limit do not fit each other: {error}") from None
        except TypeError:
            raise WrongTypeError(
                "center, scale and limit must be numbers. For statistics, use Normalize.from_stats"
            ) from None
        if not (np.isfinite(terms[:2]).all() and terms[1].all() and (terms[2] > 0).all()):
            raise UsageError("center and scale must be finite, scale not 0, and limit above 0")
        terms.flags.writeable = False
        self.center, self.scale, self.limit = (terms[row, ...] for row in range(3))
        self.dtype = output_dtype(dtype)

    @classmethod
    def from_stats(
        cls,
        stats: _Statistics,
        method: str = "mean_std",
        *,
        skip: int | Sequence[int] = (),
        clip: bool | float = False,
        dtype: DTypeLike = np.float32,
    ) -> Normalize:
        """Make the normaliser for one field of `rollreg.stats`.

        A dimension without spread is only shifted, and is named in a warning.

        Args:
            stats: The field's statistics.
            method: "mean_std" gives mean 0 and std 1. "min_max" and "q01_q99" map that range
                to -1..1.
            skip: Positions on the last axis (or channels) to leave as they are, like a gripper.
            clip: True clips to -1..1, and a number to plus or minus that.
            dtype: The dtype of the result: float32, float16 or bfloat16.

        Raises:
            UsageError: The method is unknown, `skip` is out of range, or a dimension has no
                finite value.
        """
        if not hasattr(stats, "quantile"):
            raise UsageError("pass the statistics of one field, such as rr.stats(ds)['action']")
        center, scale = map(np.array, _center_and_scale(stats, method))
        try:
            limit = np.full(center.shape, float(clip) or np.inf)
        except (TypeError, ValueError):
            raise WrongTypeError(f"clip must be a number, True or False, not {clip!r}") from None
        skipped = np.zeros(center.shape or (1,), bool)
        try:
            skipped[..., np.ravel(skip).tolist()] = True
        except IndexError:
            raise UsageError(f"skip={skip} does not fit dimensions {center.shape}") from None
        skipped = skipped.reshape(center.shape)
        center[skipped], scale[skipped], limit[skipped] = 0, 1, np.inf
        if np.isnan(center).any():
            raise UsageError(f"{_name_dimensions(stats.field, np.isnan(center))}: no finite value")
        # A spread this small is only rounding, and dividing by it would blow it up.
        constant = (scale <= np.abs(center) * 1e-12) | (scale < np.finfo(np.float32).tiny)
        if constant.any():
            message = (
                f"{_name_dimensions(stats.field, constant)}: constant, so shifted but not scaled"
            )
            warnings.warn(message, RollregWarning, stacklevel=2)
            scale[constant] = 1
        if stats.channel_axis == -3:
            center, scale, limit = (term[:, None, None] for term in (center, scale, limit))
        return cls(center, scale, limit=limit, dtype=dtype)

    def spec(self, step: Spec) -> Spec:
        """Describe the result for such a step, or raise `UsageError` if it does not fit."""
        if step.kind == "text":
            raise UsageError("Normalize needs numbers, not text")
        require_numbers(step)
        self._require_fit(step.shape)
        return Spec(step.shape, self.dtype, step.kind, step.channels_first)

    def meaning(self, before: Meaning) -> Meaning:
        """Return what the result means. A delta action that is shifted no longer adds up."""
        return shifted(before) if self.center.any() else before

    def options(self) -> dict[str, Any]:
        """Return the keyword arguments that make this transform again."""
        return {name: getattr(self, name) for name in ("center", "scale", "limit", "dtype")}

    def _stage(self, step: Spec, channels_first: bool) -> Stage:
        terms = self.center, self.scale, self.limit
        return normalize_stage(step.fixed_shape, step.dtype, *terms, self.dtype)

    def __call__(self, steps: ArrayLike, *others: ArrayLike) -> Array:
        """Return the normalised values of one step, or of steps under any leading axes."""
        array = np.asarray(steps)
        return super().__call__(self._as_steps(array)).reshape(array.shape)

    def inverse(self, values: ArrayLike) -> Array:
        """Turn normalised values, under any leading axes, back into the data's, as float32.

        What was clipped stays clipped.
        """
        array = np.asarray(values)
        restored = kernels.denormalize(self._as_steps(array), self.center, self.scale)
        return restored.reshape(array.shape)

    def _as_steps(self, array: Array) -> Array:
        self._require_fit(array.shape)
        return array.reshape(-1, *array.shape[array.ndim - self.center.ndim :])

    def _require_fit(self, shape: Sequence[int | None]) -> None:
        own = self.center.shape
        ends = zip(reversed(own), reversed(shape), strict=False)
        if len(shape) < len(own) or any(n not in (1, size) for n, size in ends):
            raise UsageError(f"this normaliser is for dimensions {own}, not {tuple(shape)}")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the normaliser as JSON, which a deployed policy can use without rollreg."""
        if not isinstance(path, str | os.PathLike):
            raise WrongTypeError(f"expected the path of a file, not {type(path).__name__}")
        write_atomically(Path(path), json.dumps(self._record(), indent=2, allow_nan=False) + "\n")

    @classmethod
    def load(cls, path: Location) -> Normalize:
        """Read a normaliser from the path or URL of a file that `save` wrote.

        Raises:
            DataError: The file is missing, damaged, of another kind or of a newer version.
        """
        source = locate(path)
        record = read_json(source)
        if not isinstance(record, dict) or record.get("format") != _FILE_KIND:
            raise DataError("expected a file written by Normalize.save", source)
        require_version(record.get("version"), FILE_VERSION, source)
        try:
            center, scale, limit = np.array(
                [record[key] for key in ("center", "scale", "limit")], np.float64
            )
            limit = np.where(np.isnan(limit), np.inf, limit)  # JSON has null for no limit.
            return cls(center, scale, limit=limit, dtype=record["dtype"])
        except (KeyError, TypeError, ValueError) as error:
            raise DataError(f"a damaged normaliser: {error!r}", source) from error

    def _record(self) -> dict[str, Any]:
        return {
            "format": _FILE_KIND,
            "version": FILE_VERSION,
            "center": self.center.tolist(),
            "scale": self.scale.tolist(),
            "limit": np.where(np.isinf(self.limit), np.array(None), self.limit).tolist(),
            "dtype": self.dtype.name,
        }

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Normalize) and self._record() == other._record()

    def __hash__(self) -> int:
        return hash((self.center.shape, self.dtype))

    def __repr__(self) -> str:
        return f"Normalize(center={self.center}, scale={self.scale}, dtype={self.dtype.name})"


def _center_and_scale(stats: _Statistics, method: str) -> tuple[Array, Array]:
    if not isinstance(method, str):
        raise WrongTypeError(f"method is one of {', '.join(_METHODS)}, not {method!r}")
    match re.sub(r"[-/_]", "", method):
        case "meanstd":
            return stats.mean, stats.std
        case "minmax":
            low, high = stats.min, stats.max
        case "q01q99":
            low, high = stats.quantile([0.01, 0.99])
        case _:
            raise unknown_name("normalisation method", method, _METHODS)
    return low / 2 + high / 2, high / 2 - low / 2


def _name_dimensions(field: str, chosen: Array) -> str:
    """Return words for the field and for those of its dimensions that a mask chooses."""
    places = [
        index[0] if len(index) == 1 else tuple(index) for index in np.argwhere(chosen).tolist()
    ]
    return f"field {field!r}" + (f", dimension {abridged(places, 20)}" if chosen.ndim else "")
