"""Passes over a dataset's values, a few megabytes at a time."""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import TypeVar

import numpy as np

from rollreg.dataset.dataset import Dataset
from rollreg.dataset.reading import Batch, sample_cost
from rollreg.spec import Array, Spec
from rollreg.support.progress import ProgressOption, progress_bar
from rollreg.support.threads import ordered_map

R = TypeVar("R")

_CHUNK_BYTES = 4 << 20
_MAX_CHUNK_SAMPLES = 1 << 16  # Their indices would otherwise outweigh narrow fields.


def dimensions(dataset: Dataset, field: str) -> tuple[int | None, ...]:
    """The shape of a field's statistics: its channels for an image, else that of a sample."""
    step = dataset._fields[field].column.spec
    if step.kind != "image":
        return dataset.specs[field].shape
    return (1,) if step.channel_axis is None else (step.shape[step.channel_axis],)


def as_table(samples: Array, step: Spec) -> Array:
    """Samples as (values, dimensions)."""
    if step.kind != "image":
        return samples.reshape(len(samples), math.prod(samples.shape[1:]))
    if step.channel_axis is None:
        return samples.reshape(-1, 1)
    return np.moveaxis(samples, step.channel_axis, -1).reshape(-1, samples.shape[step.channel_axis])


def each_chunk(
    dataset: Dataset, summarise: Callable[[Batch], R], label: str, progress: ProgressOption
) -> Iterator[R]:
    """Yield `summarise({field: table})` for each chunk, in an order that never varies."""

    def visit(samples: range) -> tuple[int, R]:
        batch = dataset._read(np.arange(samples.start, samples.stop), threads=False)
        steps = {name: field.column.spec for name, field in dataset._fields.items()}
        return len(samples), summarise({n: as_table(rows, steps[n]) for n, rows in batch.items()})

    with progress_bar(label, len(dataset), progress) as advance:
        for count, result in ordered_map(visit, _chunks(dataset)):
            yield result
            advance(count)


def _chunks(dataset: Dataset) -> Iterator[range]:
    specs = dataset.specs.values()
    varies = any(spec.varies for spec in specs)
    whole = any(field.column.access == "episode" for field in dataset._fields.values())
    # A transform may need far more memory for its input than its result takes.
    cost = max(sample_cost(dataset._fields), sum(spec.nbytes for spec in specs))
    bounds = dataset._samples.bounds.tolist() if whole or varies else [0, len(dataset)]
    for start, stop in pairwise(dict.fromkeys(bounds)):
        # Windows repeat an episode's steps many times over, so those are never read whole.
        if whole and dataset._anchors is None:
            step = stop - start
        else:
            own = sum(rows.nbytes for rows in dataset.take([start]).values()) if varies else 0
            step = min(max(_CHUNK_BYTES // max(cost, own, 1), 1), _MAX_CHUNK_SAMPLES)
        yield from (range(at, min(at + step, stop)) for at in range(start, stop, step))
