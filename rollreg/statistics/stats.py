"""`rollreg.stats` and what it returns."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rollreg import kernels
from rollreg.dataset.dataset import Dataset
from rollreg.dataset.internals import context_of, samples_of
from rollreg.errors import RollregWarning, UsageError
from rollreg.samples.base import SampleField
from rollreg.spec import Array, Batch, is_bfloat16
from rollreg.statistics.selection import select
from rollreg.statistics.streaming import Values, as_table, dimensions
from rollreg.support.names import NameMap
from rollreg.support.progress import ProgressOption

_SORTED_IN_MEMORY = 1 << 20  # Values, at 8 bytes each.


class _Summary(NamedTuple):
    """The moments of a field, with how many samples or steps and how many values they are of."""

    moments: kernels.Moments
    items: int
    values: int

    def merge(self, other: _Summary) -> _Summary:
        moments = self.moments.merge(other.moments)
        return _Summary(moments, self.items + other.items, self.values + other.values)


class Stats:
    """The statistics of one field, from `rollreg.stats`: for each dimension or image channel.

    All are float64. NaN and infinity are counted and left out, so a dimension that has nothing
    else gives NaN.

    Attributes:
        field: The field's name.
        count: The number of samples, or with `pooled` the number of real steps in them.
        mean: The mean.
        std: The population standard deviation.
        min: The lowest value.
        max: The highest value.
        nonfinite: How many values were NaN or infinite.
        channel_axis: Where an image has its channels, as in `Spec`.
    """

    def __init__(self, source: Values, field: str, summary: _Summary) -> None:
        described, total = source.samples.fields[field], summary.moments
        self._source, self._step = source.only(field), described.step
        self._shape = tuple(n or 0 for n in dimensions(described, source.pooled))
        self._value_count, self._finite = summary.values, total.finite.astype(np.int64)
        self.field, self.count, self.channel_axis = field, summary.items, self._step.channel_axis
        self.nonfinite = (summary.values - self._finite).reshape(self._shape)
        std = np.sqrt(total.squares / np.maximum(total.finite, 1))
        self.mean, self.std = self._shaped(total.mean), self._shaped(std)
        self.min, self.max = self._shaped(total.min), self._shaped(total.max)

    def _shaped(self, values: Array) -> Array:
        return np.where(self._finite > 0, values, np.nan).reshape(values.shape[:-1] + self._shape)

    def quantile(self, q: ArrayLike) -> Array:
        """Return what `np.quantile` gives over all the samples, exactly and at any size.

        This reads the data again, so ask for several at once: `quantile([0.01, 0.99])`.

        Args:
            q: One number from 0 to 1, or an array of them, whose axes come first in the result.
        """
        levels = np.asarray(q, np.float64)
        if not ((levels >= 0) & (levels <= 1)).all():
            raise UsageError(f"a quantile must be from 0 to 1, not {q!r}")
        last = np.maximum(self._finite - 1, 0)
        position = levels.reshape(-1, 1) * last
        below = position.astype(np.int64)
        low, high = np.split(self._ranked(np.concatenate([below, np.minimum(below + 1, last)])), 2)
        share, gap = position - below, high - low
        between = np.where(share < 0.5, low + gap * share, high - gap * (1 - share))
        return self._shaped(between).reshape(levels.shape + self._shape)

    def _ranked(self, ranks: Array) -> Array:
        if not self._value_count:  # An image may have no pixels.
            return np.zeros(ranks.shape)
        if self._value_count * len(self._finite) <= _SORTED_IN_MEMORY:
            return np.take_along_axis(self._sorted, ranks, 0)
        return select(self._passes, self._step.dtype, ranks)

    @cached_property
    def _sorted(self) -> Array:
        values = np.concatenate(list(self._passes(lambda table: table)), dtype=np.float64)
        values[np.isinf(values)] = np.nan  # Which sorts last.
        values.sort(axis=0)
        return values

    def _passes(self, function: Callable[[Array], Array]) -> Iterator[Array]:
        def visit(batch: Batch) -> Array:
            return function(as_table(batch[self.field], self._step))

        return self._source.each_chunk(visit, f"Quantiles of {self.field}")

    def __repr__(self) -> str:
        return f"<Stats of {self.field!r}: {self.count} samples, mean {self.mean}, std {self.std}>"


def stats(
    ds: Dataset,
    fields: Iterable[str] | None = None,
    *,
    pooled: bool = False,
    progress: ProgressOption = None,
) -> Mapping[str, Stats]:
    """Compute statistics of a dataset's samples as they are, after transforms and windows.

    The data is streamed, so memory does not grow with it. Only what the fields need is read.

    Args:
        ds: The dataset. A random view is read with a fixed seed.
        fields: By default, every field of real numbers whose dimensions do not vary.
        pooled: Count each step of a window for itself and leave padding out, so that the result
            fits one step. By default each position in a window has statistics of its own.
        progress: Whether to draw a bar, or a function to call with (done, total).

    Returns:
        The `Stats` of each field.

    Raises:
        UsageError: The dataset is empty, or a field is text or varies in shape.
        DataError: The stored data is damaged.

    Example:
        >>> speed = rr.stats(rr.from_episodes([{"speed": [1, 2, 3, 6]}]))["speed"]
        >>> float(speed.mean), float(speed.max), float(speed.quantile(0.5))
        (3.0, 6.0, 2.5)
    """
    if not isinstance(ds, Dataset):
        raise UsageError(f"stats takes a Dataset, not {type(ds).__name__}: use rr.open first")
    if fields is None:
        fields = [name for name, field in samples_of(ds).fields.items() if not _obstacle(field)]
    samples = samples_of(ds.select(*([fields] if isinstance(fields, str) else fields)))
    for name, field in samples.fields.items():
        if obstacle := _obstacle(field):
            raise UsageError(f"{name!r} has no statistics: {obstacle}")
    if not len(samples):
        raise UsageError("an empty dataset has no statistics")

    def summarise(batch: Batch) -> dict[str, _Summary]:
        tables = {name: as_table(batch[name], field.step) for name, field in samples.fields.items()}
        return {n: _Summary(kernels.moments(t), len(batch[n]), len(t)) for n, t in tables.items()}

    source, totals = Values(samples, context_of(ds), bool(pooled), progress), dict[str, _Summary]()
    for chunk in source.each_chunk(summarise, "Statistics"):
        totals = {name: totals[name].merge(own) if totals else own for name, own in chunk.items()}
    results = {name: Stats(source, name, summary) for name, summary in totals.items()}
    for name, result in results.items():
        if count := int(result.nonfinite.sum()):
            message = f"{name!r} has {count} NaN or infinite values, which its statistics leave out"
            warnings.warn(message, RollregWarning, stacklevel=2)
    return NameMap("field", results)


def _obstacle(field: SampleField) -> str | None:
    """Return why a field can have no statistics, or None if it can."""
    spec = field.spec
    if spec.dtype.kind not in "biuf" and not is_bfloat16(spec.dtype):
        return f"it is {spec}, not real numbers"
    if None in dimensions(field, pooled=False):
        return f"its shape {spec} differs between episodes"
    return None
