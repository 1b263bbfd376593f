"""Passes over the values of some samples, a few megabytes at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import pairwise
from typing import Any, TypeVar, cast

import numpy as np

from rollreg.columns.context import ReadContext
from rollreg.samples.base import SampleField, Samples
from rollreg.samples.operations import select
from rollreg.spec import Array, Batch, Rows, Spec
from rollreg.support.progress import ProgressOption, progress_bar
from rollreg.support.tasks import MAX_TASKS, Shared, map_tasks, task_spans

R = TypeVar("R")

_CHUNK_BYTES = 4 << 20
_MAX_CHUNK_SAMPLES = 1 << 16  # Otherwise the indices take more memory than narrow fields do.


def dimensions(field: SampleField, pooled: bool) -> tuple[int | None, ...]:
    """Return the shape of a field's statistics: an image's channels, a step, or a whole sample."""
    step = field.step
    if step.kind != "image":
        return step.shape if pooled else field.spec.shape
    return (1,) if step.channel_axis is None else (step.shape[step.channel_axis],)


@dataclass(frozen=True)
class Values:
    """The values that statistics are taken of. Every pass over them gives the same.

    Attributes:
        samples: Whose fields to go through.
        context: For the reads. Random views draw with a fixed seed.
        pooled: Whether each real step of a window counts for itself, and padding not at all.
        progress: Whether to draw a bar, or a function to call with (done, total).
        executor: Reads and summarises the chunks. None does that on threads, as does a pickle.
    """

    samples: Samples
    context: ReadContext
    pooled: bool
    progress: ProgressOption
    executor: Executor | None = None

    def only(self, field: str) -> Values:
        """Return the values of one field."""
        return replace(self, samples=select(self.samples, [field]))

    def reduce(
        self,
        summarise: Callable[[Batch], R],
        merge: Callable[[R, R], R],
        label: str,
        *,
        max_tasks: int = MAX_TASKS,
    ) -> R:
        """Summarise each chunk of the values, and merge the summaries into one.

        The order of the merges depends on the data alone, so any executor gives the same bits.

        Args:
            summarise: Takes {field: steps or samples}. It has to pickle, as does `merge`.
            merge: Takes the summaries of earlier and of later values.
            label: For the progress bar.
            max_tasks: Bounds how many summaries may wait in memory for their turn.
        """
        chunks = list(self._chunks())
        tasks = [chunks[span.start : span.stop] for span in task_spans(len(chunks), max_tasks)]
        function = partial(_reduce_chunks, summarise, merge)
        with (
            progress_bar(label, len(self.samples), self.progress) as advance,
            closing(map_tasks(function, self._shared, tasks, self.executor)) as summaries,
        ):
            total = None
            for task, summary in zip(tasks, summaries, strict=True):
                total = summary if total is None else merge(total, summary)
                advance(sum(map(len, task)))
        return cast(R, total)

    @cached_property
    def _shared(self) -> Shared[Values]:
        """The values as workers get them, once for all the passes."""
        return Shared(replace(self, progress=None, executor=None))

    def __reduce__(self) -> tuple[Any, ...]:
        return Values, (self.samples, self.context, self.pooled, self.progress)

    def _read(self, indices: Rows) -> Batch:
        context = replace(self.context, seed=0, positions=indices, cpus=1)
        batch = self.samples.read(indices, context)
        for name, field in self.samples.fields.items() if self.pooled else ():
            values, real = batch[name], self.samples.real_steps(name, indices, context)
            if real is not None and not real.all():
                batch[name] = values[real]
            elif field.offsets is not None:
                batch[name] = values.reshape(math.prod(values.shape[:2]), *values.shape[2:])
        return batch

    def _chunks(self) -> Iterator[range]:
        samples = self.samples
        specs, cost, episodes = samples.specs.values(), samples.cost(), samples.episode_bounds()
        varies, decoded_whole = any(spec.varies for spec in specs), cost.access == "episode"
        # A transform may need far more memory for its input than its result takes.
        size = max(cost.bytes, sum(spec.nbytes for spec in specs))
        by_episode = episodes is not None and (decoded_whole or varies)
        bounds = episodes.tolist() if episodes is not None and by_episode else [0, len(samples)]
        # Windows repeat an episode's steps many times over, so those are never read whole.
        has_windows = any(field.offsets is not None for field in samples.fields.values())
        for start, stop in pairwise(dict.fromkeys(bounds)):
            if decoded_whole and by_episode and not has_windows:
                step = stop - start
            else:
                first = self._read(np.array([start])) if varies else {}
                own = max(size, sum(values.nbytes for values in first.values()), 1)
                step = min(max(_CHUNK_BYTES // own, 1), _MAX_CHUNK_SAMPLES)
            yield from (range(at, min(at + step, stop)) for at in range(start, stop, step))


def _reduce_chunks(
    summarise: Callable[[Batch], R], merge: Callable[[R, R], R], values: Values, chunks: list[range]
) -> R:
    batches = (values._read(np.arange(chunk.start, chunk.stop)) for chunk in chunks)
    return reduce(merge, map(summarise, batches))


def as_table(values: Array, step: Spec) -> Array:
    """Return samples or steps as (values, dimensions), where each pixel of an image is a value."""
    if step.kind != "image":
        return values.reshape(len(values), math.prod(values.shape[1:]))
    if step.channel_axis is None:
        return values.reshape(-1, 1)
    return np.moveaxis(values, step.channel_axis, -1).reshape(-1, values.shape[step.channel_axis])
