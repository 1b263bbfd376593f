"""Checking what is to be converted, before anything is written."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollreg.columns.composed import random_stages
from rollreg.conversion.report import Report
from rollreg.conversion.unread import accounting_for_unread, without_unread
from rollreg.dataset.dataset import Dataset
from rollreg.errors import FaultList, UsageError
from rollreg.formats.format import NAME, Format
from rollreg.formats.options import require_options
from rollreg.formats.writer import Plan, Splits, Writer


@dataclass(frozen=True)
class Planned:
    """The datasets that are to be written, with a writer and the plan that it has made for them."""

    splits: Splits
    writer: Writer
    plan: Plan


@dataclass(frozen=True)
class Target:
    """Where and how to write: a destination, a format that has a writer, and its options."""

    dest: Path
    format: Format
    options: Mapping[str, Any]
    leave_out: Collection[str]

    def writer(self) -> Writer:
        """Return a new writer, or raise a `UsageError` if it does not take the options."""
        assert self.format.writer is not None
        require_options(self.format.writer, self.options, f"{self.format.name} writer", skip=0)
        return self.format.writer(**self.options)

    def plan(self, splits: Splits, existing: Dataset | None = None) -> Planned:
        """Plan the writing of these splits, or with `existing` their appending to that dataset."""
        writer = self.writer()
        own = {split: without_unread(data, self.leave_out) for split, data in splits.items()}
        if existing is None:
            plan = writer.plan(own, self.dest)
        else:
            plan = writer.plan_append(own, self.dest, existing)
        return Planned(own, writer, accounting_for_unread(plan, splits, self.leave_out))


def can_append(writer: Writer) -> bool:
    """Return whether a writer can add episodes to a dataset."""
    return type(writer).plan_append is not Writer.plan_append


def _reader_refusals(splits: Splits, format: str) -> list[str]:
    """Return what the readers have against converting to a format, for a dry run to list."""
    refusals = []
    for data in splits.values():
        try:
            data.view.require_allowed("convert", format)
        except UsageError as error:
            refusals.append(str(error))
    return list(dict.fromkeys(refusals))


def expected_copy(data: Dataset, plan: Plan) -> tuple[Dataset, dict[str, str]]:
    """Return the view that the output should equal, and the output's name for each field."""
    names = dict(plan.fields or {name: name for name in data.specs})
    if plan.reads_back_as is None:
        return data, names
    view = plan.reads_back_as(data)
    return view, {n: names.get(n, n) for n in view.specs if n in names or n not in data}


def as_splits(data: Dataset | Mapping[str, Dataset]) -> Splits:
    """Return the splits to write, or raise `UsageError` if one is empty or has other fields."""
    splits: Splits = dict(data.items()) if isinstance(data, Mapping) else {None: data}
    if not splits or not all(isinstance(dataset, Dataset) for dataset in splits.values()):
        raise UsageError("convert takes a Dataset, or a dict of them by split: use rr.open first")
    for name, dataset in splits.items():
        for field, column in dataset.steps_for("convert").columns.items():
            if random_stages(column):
                raise UsageError(
                    f"cannot convert {field!r}: it has a random transform, so one draw would be "
                    "stored for good. Convert first, and map the result"
                )
        if isinstance(data, Mapping) and not (isinstance(name, str) and NAME.fullmatch(name)):
            raise UsageError(f"a split's name has only letters, digits and _.+-, not {name!r}")
        what = "the dataset" if name is None else f"the split {name!r}"
        if not dataset.episodes or not dataset.specs:
            raise UsageError(f"{what} has no episodes or no fields, so there is nothing to write")
        if differing := sorted(dataset.specs.keys() ^ next(iter(splits.values())).specs.keys()):
            raise UsageError(f"{what} differs from the first in the fields {', '.join(differing)}")
    return splits


def forecast(splits: Splits, plan: Plan, format: str, *, skip_bad: bool) -> Report:
    """Return the report of a dry run, which knows only of the damage that opening met."""
    faults, readable = FaultList(), list[bool]()
    for dataset in splits.values():
        readable += (episode.readable for episode in dataset.episodes)
        with faults.catch():
            dataset.view.table.require_readable(range(len(dataset.episodes)))
    refusals = [*_reader_refusals(splits, format), *plan.refusals]
    if faults and not skip_bad:
        refusals.append('unreadable episodes: mend them, or pass --on-error skip (on_error="skip")')
    return Report(
        written=sum(readable),
        skipped=len(readable) - sum(readable),
        faults=list(faults),
        size=values_size(splits, plan),
        notes=list(plan.notes),
        refusals=refusals,
    )


def values_size(splits: Splits, plan: Plan) -> int:
    """Return the bytes of the values to write. A shape that varies is taken from one step."""
    total = 0
    for dataset in splits.values():
        table = dataset.view.table
        for name in plan.fields or dataset.specs:
            column = dataset.view.fields[name].column
            step = column.spec.nbytes
            if column.spec.varies:
                with FaultList().catch():
                    step = column.read(table.starts[table.lengths > 0][:1]).nbytes
            total += step * int(table.lengths.sum())
    return total
