"""What the rest of rollreg needs of a `Dataset` beyond its public methods."""

from dataclasses import replace
from typing import Any

import numpy as np

from rollreg.columns.context import ReadContext
from rollreg.dataset.dataset import Dataset
from rollreg.samples.base import Samples
from rollreg.steps.episodes import column_of, rows_of, video_frames
from rollreg.steps.view import Origin, StepView
from rollreg.support.digest import digest

__all__ = [
    "column_of",
    "context_of",
    "from_recording",
    "opened_from",
    "rows_of",
    "samples_of",
    "steps_of",
    "video_frames",
    "view_of",
    "with_context",
]


def view_of(dataset: Dataset) -> StepView:
    """Return a dataset's episodes and metadata, with the fields that can be read by episode."""
    return dataset._view


def steps_of(dataset: Dataset, action: str) -> StepView:
    """Return a dataset's view of steps, or refuse `action` if it has windows or other samples."""
    return dataset._steps(action)


def samples_of(dataset: Dataset) -> Samples:
    """Return a dataset's samples."""
    return dataset._samples


def context_of(dataset: Dataset) -> ReadContext:
    """Return the context in which a dataset and its episodes read."""
    return dataset._context


def with_context(dataset: Dataset, **changes: Any) -> Dataset:
    """Return the same dataset, reading in a context with these changes, as do its later views.

    Work that is spread over threads hands each a dataset with `cpus=1`.
    """
    other = dataset._with(dataset._view, dataset._node)
    other._context = replace(dataset._context, **changes)
    return other


def from_recording(dataset: Dataset, name: str) -> Dataset:
    """Return the dataset marked as one view of a recording, which other datasets may share.

    Its `stored_at` then counts that recording's steps, so `split` sees where such datasets overlap.
    """
    view = dataset._view
    table = replace(view.table, streams=np.full(len(view.table), _stream("recording", name)))
    return dataset._with(replace(view, table=table, has_named_recording=True))


def opened_from(dataset: Dataset, origin: Origin) -> Dataset:
    """Return the dataset with its origin. Each opening of one source is the same recording."""
    view, table = dataset._view, dataset._view.table
    if not view.has_named_recording:
        stream = _stream(str(origin.source), origin.format, sorted(origin.options.items()))
        table = replace(table, streams=np.full(len(table), stream), stored_at=table.on_one_line())
    return dataset._with(replace(view, table=table, origin=origin), dataset._node)


def _stream(*identity: object) -> int:
    return int(digest(*identity)[:15], 16)
