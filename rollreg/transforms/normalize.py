"""Normalising vectors by their statistics."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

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
from rollreg.support.names import abridged
from rollreg.transforms.base import shifted
from rollreg.transforms.dimensions import Dims, Names, as_dims, positions, width_of
from rollreg.transforms.scaling import scaling_of
from rollreg.transforms.staged import StagedTransform

FILE_VERSION = 1
_FILE_KIND = "rollreg-normalizer"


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

    _names: Names = None  # Those of the dimensions that the statistics were computed on.
    _skipped_names: tuple[str, ...] = ()  # To skip, once a field says where they are.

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
        stats: Any,
        method: str = "mean_std",
        *,
        field: str | None = None,
        skip: Dims = (),
        clip: bool | float = False,
        dtype: DTypeLike = np.float32,
    ) -> Normalize:
        """Make the normaliser for one field, from `rollreg.stats` or a trainer's saved statistics.

        A constant dimension is only shifted, and is named in a warning. Saved statistics give the
        values that their trainer gives, so that fine-tuning can go on from its checkpoint.

        Args:
            stats: One field's statistics: from `rollreg.stats`, or saved ones with "mean" and
                "std", "min" and "max", or "q01" and "q99". With `field`, those of all fields, or
                the path of LeRobot's `stats.json` or of openpi's `norm_stats.json`.
            method: "mean_std" gives mean 0 and std 1. "min_max" and "q01_q99" map that range
                to -1..1. Where the two quantiles are equal, "q01_q99" takes the whole range.
            field: The field's name in `stats`, if that has several.
            skip: The dimensions (or channels) to leave as they are, by name or number.
            clip: True clips to -1..1, and a number to plus or minus that.
            dtype: The dtype of the result: float32, float16 or bfloat16.

        Raises:
            UsageError: The method, the field or a dimension in `skip` is unknown, or a dimension
                has no finite value.
            DataError: The file is missing or damaged.
        """
        name, center, scale, is_constant, names, channels_first = scaling_of(stats, method, field)
        try:
            limit = np.full(center.shape, float(clip) or np.inf)
        except (TypeError, ValueError):
            raise WrongTypeError(f"clip must be a number, True or False, not {clip!r}") from None
        dims = as_dims("skip", skip)
        pending = () if names else tuple(dim for dim in dims if isinstance(dim, str))
        known = [dim for dim in dims if dim not in pending]
        skipped = _mask(center.shape, positions("skip", known, (1, *center.shape)[-1], names, name))
        center[skipped], scale[skipped], limit[skipped] = 0, 1, np.inf
        if np.isnan(center).any():
            raise UsageError(f"{_name_dimensions(name, np.isnan(center))}: no finite value")
        if (is_constant := is_constant & ~skipped).any():
            message = f"{_name_dimensions(name, is_constant)}: constant, so shifted but not scaled"
            warnings.warn(message, RollregWarning, stacklevel=2)
        if channels_first:
            center, scale, limit = (term[:, None, None] for term in (center, scale, limit))
        result = cls(center, scale, limit=limit, dtype=dtype)
        result._names, result._skipped_names = names, pending
        return result

    def fitted_to(self, step: Spec, meaning: Meaning) -> Normalize:
        """Return the normaliser for such a field, or raise `UsageError` if its names do not fit."""
        own, names = self._names or (), meaning.names or ()
        pairs = zip(own, names, strict=True) if len(own) == len(names) else ()
        if moved := [theirs for theirs, ours in pairs if theirs != ours and theirs in names]:
            raise UsageError(
                f"the statistics have {abridged(moved)} at other positions than the field: put it "
                f"in their order with select_dims, as {list(own)}"
            )
        if not self._skipped_names:
            return self
        self._require_shape(step.shape)
        dims = positions("skip", self._skipped_names, width_of(step), meaning.names)
        skipped = _mask((width_of(step),), dims)
        center, scale = np.where(skipped, 0, self.center), np.where(skipped, 1, self.scale)
        return Normalize(
            center, scale, limit=np.where(skipped, np.inf, self.limit), dtype=self.dtype
        )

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

    def undo(self, values: Array, step: Spec) -> Array:
        """Turn steps of the result back into such steps."""
        return self.inverse(values)

    def _as_steps(self, array: Array) -> Array:
        self._require_fit(array.shape)
        return array.reshape(-1, *array.shape[array.ndim - self.center.ndim :])

    def _require_fit(self, shape: Sequence[int | None]) -> None:
        self._require_positions()
        self._require_shape(shape)

    def _require_positions(self) -> None:
        if self._skipped_names:
            raise UsageError(
                f"the statistics have no names, so only Dataset.map can find {self._skipped_names} "
                "to skip: use the dataset's pipeline, or give skip numbers"
            )

    def _require_shape(self, shape: Sequence[int | None]) -> None:
        own = self.center.shape
        ends = zip(reversed(own), reversed(shape), strict=False)
        if len(shape) < len(own) or any(n not in (1, size) for n, size in ends):
            raise UsageError(f"this normaliser is for dimensions {own}, not {tuple(shape)}")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the normaliser as JSON, which a deployed policy can use without rollreg."""
        if not isinstance(path, str | os.PathLike):
            raise WrongTypeError(f"expected the path of a file, not {type(path).__name__}")
        self._require_positions()
        record = self._record() | ({"names": self._names} if self._names else {})
        write_atomically(Path(path), json.dumps(record, indent=2, allow_nan=False) + "\n")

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
            result = cls(center, scale, limit=limit, dtype=record["dtype"])
            result._names = tuple(record.get("names", ())) or None
            return result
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
        if not isinstance(other, Normalize):
            return False
        return (self._record(), self._skipped_names) == (other._record(), other._skipped_names)

    def __hash__(self) -> int:
        return hash((self.center.shape, self.dtype))

    def __repr__(self) -> str:
        return f"Normalize(center={self.center}, scale={self.scale}, dtype={self.dtype.name})"


def _mask(shape: tuple[int, ...], dims: Sequence[int]) -> Array:
    """Return an array of this shape that is true at some positions of its last axis."""
    mask = np.zeros(shape or (1,), bool)
    mask[..., list(dims)] = True
    return mask.reshape(shape)


def _name_dimensions(field: str, chosen: Array) -> str:
    """Return words for the field and for those of its dimensions that a mask chooses."""
    places = [
        index[0] if len(index) == 1 else tuple(index) for index in np.argwhere(chosen).tolist()
    ]
    return f"field {field!r}" + (f", dimension {abridged(places, 20)}" if chosen.ndim else "")
