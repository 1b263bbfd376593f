"""Dividing a conversion into parts, and telling whether a part's input has changed."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rollreg.columns.ranges import Ranges
from rollreg.dataset.dataset import Dataset
from rollreg.errors import FaultList
from rollreg.formats.writer import Plan, Splits
from rollreg.sources.source import Source
from rollreg.spec import Rows
from rollreg.steps.view import StepView
from rollreg.support.digest import digest

# Large enough that a part's fixed costs vanish, and small enough that a crash loses little.
# The output is bounded more tightly, since the workers are idle while the last parts are synced.
PART_INPUT, PART_OUTPUT = 256 << 20, 64 << 20
MIN_PARTS, MAX_PARTS = 4, 4096
_COPIED_SHARE = 1 / 64  # About the size of a video, as a share of its pixels.
# Rows that are hashed at a time. Steps that are decoded one by one may each have a file to list.
_ROWS_AT_ONCE, _STEP_FILES_AT_ONCE = 1 << 16, 1 << 12


@dataclass(frozen=True)
class Task:
    """The episodes that one part is made of.

    Attributes:
        number: The part's position among all the parts of the conversion.
        split: The name of the episodes' split, or None.
        dataset: The episodes, with the fields that are written.
        positions: Where each episode stands in its split.
    """

    number: int
    split: str | None
    dataset: Dataset
    positions: list[int]

    def fingerprint(self) -> str:
        """Return a hash that changes with the episodes, the view, or any file that they are in."""
        view = self.dataset.view
        table, steps, runs = view.table, Ranges(view.table.lengths), []
        by_step = any(column.access == "step" for column in view.columns.values())
        size = _STEP_FILES_AT_ONCE if by_step else _ROWS_AT_ONCE
        for start in range(0, max(steps.total, 1), size):
            episodes, within = steps.locate(np.arange(start, min(start + size, steps.total)))
            runs.append(_rows_fingerprint(view, table.starts[episodes] + within))
        order = table.starts.argsort(kind="stable")  # After `concat`, ids may repeat.
        return digest(table.ids, order, table.lengths, table.metas, runs)


def _rows_fingerprint(view: StepView, rows: Rows) -> str:
    # Faults are hashed, not raised: writing raises them again, or skips the episode.
    faults, columns, stamps = FaultList(), [], []
    files: dict[Source, None] = {}
    for field in view.fields.values():
        with faults.catch():
            files |= dict.fromkeys(field.column.files(rows))
            columns.append(digest(field.recipe.outline(), field.column.fingerprint(rows)))
    for file in files:
        with faults.catch():
            stamps.append(f"{file} {file.stamp()}")
    return digest(columns, "\n".join(stamps), list(map(str, faults)))


def divide(splits: Splits, plan: Plan) -> list[Task]:
    """Divide the splits into parts, which depend on the data and not on the number of workers."""
    tasks: list[Task] = []
    for split, whole in splits.items():
        dataset = whole if plan.fields is None else whole.select(*plan.fields)
        for positions in _groups(dataset, plan):
            tasks.append(Task(len(tasks), split, dataset.subset(positions), positions))
    return tasks


def _groups(dataset: Dataset, plan: Plan) -> Iterator[list[int]]:
    """Yield the positions of the episodes of each part of one split."""
    table = dataset.view.table
    order = table.on_one_line().argsort(kind="stable") if plan.any_order else np.arange(len(table))
    saved = sum(dataset.specs[name].nbytes for name in plan.copied) * (1 - _COPIED_SHARE)
    read = dataset.samples.cost().bytes - saved
    written = sum(spec.nbytes for spec in dataset.specs.values()) - saved
    share_of_a_step = max(read / PART_INPUT, written / PART_OUTPUT)
    wanted = math.ceil(int(table.lengths.sum()) * share_of_a_step)
    # A power of two divides evenly among workers, and seldom changes when a bad file is repaired.
    count = min(max(power_of_two_from(wanted), MIN_PARTS), MAX_PARTS, len(table))
    return (group.tolist() for group in np.array_split(order, count))


def power_of_two_from(least: int) -> int:
    """Return the smallest power of two that is at least `least`."""
    return 1 << max(least - 1, 0).bit_length()
