"""`rollreg.stats` and what it returns."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rollreg import kernels
from rollreg.dataset.dataset import Dataset
from rollreg.errors import RollregWarning, UsageError, WrongTypeError
from rollreg.inspection.statistics.selection import select
from rollreg.inspection.statistics.streaming import Values, as_table, dimensions
from rollreg.roles.dimensions import names_in
from rollreg.samples import operations
from rollreg.samples.base import SampleField
from rollreg.spec import Array, Batch, Spec, is_bfloat16
from rollreg.support.names import NameMap, require_known_fields
from rollreg.support.progress import ProgressOption
from rollreg.support.tasks import require_executor, takes_tasks

_SORTED_IN_MEMORY = 1 << 20  # Values, at 8 bytes each.
_MAX_HISTOGRAMS = 128  # One for each task of a pass, of up to 16 MB.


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
        names: The names of the dimensions along the last axis, or None.
    """

    def __init__(
        self, source: Values, field: str, summary: _Summary, names: Sequence[str] | None
    ) -> None:
        self.names = None if names is None else tuple(names)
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
        try:
            levels = np.asarray(q, np.float64)
        except (TypeError, ValueError):
            raise WrongTypeError(f"a quantile is a number from 0 to 1, not {q!r}") from None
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
        return select(self._sum_over_values, self._step.dtype, ranks)

    @cached_property
    def _sorted(self) -> Array:
        values = np.concatenate(self._sum_over_values(_in_a_list), dtype=np.float64)
        values[np.isinf(values)] = np.nan  # NaN sorts last.
        values.sort(axis=0)
        return values

    def _sum_over_values(self, function: Callable[[Array], Any]) -> Any:
        """Go through the values again, and add up what `function` makes of each table of them."""
        if self._source.executor and not takes_tasks(self._source.executor):
            self._source = replace(self._source, executor=None)
        visit = partial(_on_table, function, self.field, self._step)
        label = f"Quantiles of {self.field}"
        return self._source.reduce(visit, operator.iadd, label, max_tasks=_MAX_HISTOGRAMS)

    def __repr__(self) -> str:
        return f"<Stats of {self.field!r}: {self.count} samples, mean {self.mean}, std {self.std}>"


def stats(
    ds: Dataset,
    fields: Iterable[str] | None = None,
    *,
    pooled: bool = False,
    executor: Executor | None = None,
    progress: ProgressOption = None,
) -> Mapping[str, Stats]:
    """Compute statistics of a dataset's samples as they are, after transforms and windows.

    The data is streamed, so memory does not grow with it. Only what the fields need is read.

    Args:
        ds: The dataset. A random view is read with a fixed seed.
        fields: By default, every field of real numbers whose dimensions do not vary.
        pooled: Count each step of a window for itself and leave padding out, so that the result
            fits one step. By default each position in a window has statistics of its own.
        executor: Reads the data, also for `Stats.quantile` for as long as it runs, and gives the
            same results as threads do. Its workers need the source at the same path.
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
    require_executor(executor)
    if fields is None:
        fields = [name for name, field in ds.samples.fields.items() if not _obstacle(field)]
    elif not isinstance(fields, Iterable):
        raise WrongTypeError(f"stats takes a list of fields, not {fields!r}")
    fields = [fields] if isinstance(fields, str) else list(fields)
    require_known_fields(fields, ds.specs)
    samples = operations.select(ds.samples, fields)
    for name, field in samples.fields.items():
        if obstacle := _obstacle(field):
            raise UsageError(f"{name!r} has no statistics: {obstacle}")
    if not len(samples):
        raise UsageError("an empty dataset has no statistics")

    source = Values(samples, ds.context, bool(pooled), progress, executor)
    steps = {name: field.step for name, field in samples.fields.items()}
    totals = source.reduce(partial(_summarise, steps), _merge, "Statistics")
    names = names_in(ds.meta)
    results = {
        name: Stats(source, name, summary, names.get(name)) for name, summary in totals.items()
    }
    for name, result in results.items():
        if count := int(result.nonfinite.sum()):
            message = f"{name!r} has {count} NaN or infinite values, which its statistics leave out"
            warnings.warn(message, RollregWarning, stacklevel=2)
    return NameMap("field", results)


def _summarise(steps: Mapping[str, Spec], batch: Batch) -> dict[str, _Summary]:
    tables = {name: as_table(batch[name], step) for name, step in steps.items()}
    return {n: _Summary(kernels.moments(t), len(batch[n]), len(t)) for n, t in tables.items()}


def _merge(earlier: Mapping[str, _Summary], later: Mapping[str, _Summary]) -> dict[str, _Summary]:
    return {name: summary.merge(later[name]) for name, summary in earlier.items()}


def _on_table(function: Callable[[Array], Any], field: str, step: Spec, batch: Batch) -> Any:
    return function(as_table(batch[field], step))


def _in_a_list(table: Array) -> list[Array]:
    return [table]


def _obstacle(field: SampleField) -> str | None:
    """Return why a field can have no statistics, or None if it can."""
    spec = field.spec
    if spec.dtype.kind not in "biuf" and not is_bfloat16(spec.dtype):
        return f"it is {spec}, not real numbers"
    if None in dimensions(field, pooled=False):
        return f"its shape {spec} differs between episodes"
    return None
