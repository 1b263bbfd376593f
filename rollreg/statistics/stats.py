"""`rollreg.stats` and what it returns."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from rollreg import kernels
from rollreg.dataset.dataset import Dataset
from rollreg.dataset.reading import Batch
from rollreg.errors import RollregWarning, UsageError
from rollreg.spec import Array, is_bfloat16
from rollreg.statistics.selection import select
from rollreg.statistics.streaming import dimensions, each_chunk
from rollreg.support.names import NameMap
from rollreg.support.progress import ProgressOption

_SORTED_IN_MEMORY = 1 << 20  # Values, at 8 bytes each.


class Stats:
    """The statistics of one field, as float64: per dimension, or per channel for an image.

    NaN and infinity are counted and left out. A dimension with nothing else gives NaN.

    Attributes:
        field: The field's name.
        count: The number of samples.
        mean: The mean.
        std: The population standard deviation.
        min: The lowest value.
        max: The highest value.
        nonfinite: How many values were NaN or infinite.
        channel_axis: Where an image has its channels, as in `Spec`.
    """

    def __init__(
        self,
        dataset: Dataset,
        field: str,
        total: kernels.Moments,
        values: int,
        show: ProgressOption,
    ) -> None:
        self._dataset, self._show, self._values = dataset.select(field), show, values
        self._shape = tuple(n or 0 for n in dimensions(dataset, field))
        self._finite = total.finite.astype(np.int64)
        self.field, self.count = field, len(dataset)
        self.channel_axis = dataset._fields[field].column.spec.channel_axis
        self.nonfinite = (values - self._finite).reshape(self._shape)
        std = np.sqrt(total.squares / np.maximum(total.finite, 1))
        self.mean, self.std = self._shaped(total.mean), self._shaped(std)
        self.min, self.max = self._shaped(total.min), self._shaped(total.max)

    def _shaped(self, values: Array) -> Array:
        return np.where(self._finite > 0, values, np.nan).reshape(values.shape[:-1] + self._shape)

    def quantile(self, q: ArrayLike) -> Array:
        """What `np.quantile` gives over all the samples, exactly and at any size.

        This reads the data again, so ask for several at once: `quantile([0.01, 0.99])`.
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
        if not self._values:  # An image may have no pixels.
            return np.zeros(ranks.shape)
        if self._values * len(self._finite) <= _SORTED_IN_MEMORY:
            return np.take_along_axis(self._sorted, ranks, 0)
        return select(self._passes, self._dataset.specs[self.field].dtype, ranks)

    @cached_property
    def _sorted(self) -> Array:
        values = np.concatenate(list(self._passes(lambda table: table)), dtype=np.float64)
        values[np.isinf(values)] = np.nan  # Which sorts last.
        values.sort(axis=0)
        return values

    def _passes(self, function: Callable[[Array], Array]) -> Iterator[Array]:
        label = f"Quantiles of {self.field}"
        return each_chunk(
            self._dataset, lambda batch: function(batch[self.field]), label, self._show
        )

    def __repr__(self) -> str:
        return f"<Stats of {self.field!r}: {self.count} samples, mean {self.mean}, std {self.std}>"


def stats(
    ds: Dataset, fields: Iterable[str] | None = None, *, progress: ProgressOption = None
) -> Mapping[str, Stats]:
    """Compute statistics of the samples as they are: after transforms, windows and padding.

    Args:
        ds: The dataset.
        fields: By default, every field of real numbers whose dimensions do not vary.
        progress: Whether to draw a bar, or a function to call with (done, total).
    """
    if fields is None:
        fields = [name for name in ds.specs if not _obstacle(ds, name)]
    ds = ds.select(*([fields] if isinstance(fields, str) else fields))
    for name in ds.specs:
        if obstacle := _obstacle(ds, name):
            raise UsageError(f"{name!r} has no statistics: {obstacle}")
    if not len(ds):
        raise UsageError("an empty dataset has no statistics")

    def summarise(tables: Batch) -> dict[str, tuple[kernels.Moments, int]]:
        return {name: (kernels.moments(table), len(table)) for name, table in tables.items()}

    totals: dict[str, tuple[kernels.Moments, int]] = {}
    for chunk in each_chunk(ds, summarise, "Statistics", progress):
        for name, (moments, values) in chunk.items():
            earlier = totals.get(name)
            totals[name] = (
                (earlier[0].merge(moments), earlier[1] + values) if earlier else chunk[name]
            )
    results = {name: Stats(ds, name, *total, progress) for name, total in totals.items()}
    for name, result in results.items():
        if count := int(result.nonfinite.sum()):
            message = f"{name!r} has {count} NaN or infinite values, which its statistics leave out"
            warnings.warn(message, RollregWarning, stacklevel=2)
    return NameMap("field", results)


def _obstacle(dataset: Dataset, field: str) -> str | None:
    spec = dataset.specs[field]
    if spec.dtype.kind not in "biuf" and not is_bfloat16(spec.dtype):
        return f"it is {spec}, not real numbers"
    if None in dimensions(dataset, field):
        return f"its shape {spec} differs between episodes"
    return None
