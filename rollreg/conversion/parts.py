"""Dividing a conversion into parts, and telling whether a part's input has changed."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rollreg.dataset.dataset import Dataset
from rollreg.dataset.internals import samples_of, view_of
from rollreg.errors import DataError
from rollreg.sources.source import Source
from rollreg.support.digest import digest
from rollreg.writer import Plan, Splits

# Large enough that a part's fixed costs vanish, and small enough that a crash loses little.
# The output is bounded more tightly, since nothing is left to do while the last parts are synced.
PART_INPUT, PART_OUTPUT = 256 << 20, 64 << 20
MIN_PARTS, MAX_PARTS = 4, 4096


@dataclass(frozen=True)
class Task:
    """The episodes that one part is made of, with the fields that are written."""

    number: int
    split: str | None
    dataset: Dataset
    positions: list[int]

    def fingerprint(self) -> str:
        """Changes with the episodes, the view, or any file that they are read from."""
        view = view_of(self.dataset)
        table, rows = view.table, view.table.rows()
        identities: list[object] = []
        files: dict[Source, None] = {}
        for field in view.fields.values():
            try:
                files |= dict.fromkeys(field.column.files(rows))
                identities.append(digest(field.lineage, field.column.fingerprint(rows)))
            except DataError as error:  # Writing will meet it too, and knows what to do.
                identities.append(str(error))
        stamps = "\n".join(map(_stamp, files))
        order = table.starts.argsort(kind="stable")  # After `concat`, ids may repeat.
        return digest(table.ids, order, table.lengths, table.metas, identities, stamps)


def _stamp(file: Source) -> str:
    try:
        return f"{file} {file.stamp()}"
    except DataError as error:
        return str(error)


def divide(splits: Splits, plan: Plan) -> list[Task]:
    """The parts depend on the data alone, never on the number of workers."""
    tasks: list[Task] = []
    for split, whole in splits.items():
        dataset = whole if plan.fields is None else whole.select(*plan.fields)
        for positions in _groups(dataset, plan.any_order):
            tasks.append(Task(len(tasks), split, dataset.subset(positions), positions))
    return tasks


def _groups(dataset: Dataset, any_order: bool) -> Iterator[list[int]]:
    table = view_of(dataset).table
    order = table.on_one_line().argsort(kind="stable") if any_order else np.arange(len(table))
    written = sum(spec.nbytes for spec in dataset.specs.values())
    share_of_a_step = max(samples_of(dataset).cost().bytes / PART_INPUT, written / PART_OUTPUT)
    wanted = math.ceil(int(table.lengths.sum()) * share_of_a_step)
    # A power of two shares out evenly among workers, and stays put when a bad file is mended.
    count = min(max(1 << max(wanted - 1, 0).bit_length(), MIN_PARTS), MAX_PARTS, len(table))
    return (group.tolist() for group in np.array_split(order, count))
