"""Checking what is to be converted, before anything is written."""

from collections.abc import Mapping

from rollreg.columns.composed import random_stages
from rollreg.conversion.report import Report
from rollreg.dataset.dataset import Dataset
from rollreg.errors import FaultList, UsageError
from rollreg.formats.format import NAME
from rollreg.formats.writer import Plan, Splits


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


def forecast(splits: Splits, plan: Plan, *, skip_bad: bool) -> Report:
    """Return the report of a dry run, which knows only of the damage that opening met."""
    faults, readable = FaultList(), list[bool]()
    for dataset in splits.values():
        readable += (episode.readable for episode in dataset.episodes)
        with faults.catch():
            dataset.view.table.require_readable(range(len(dataset.episodes)))
    refusals = list(plan.refusals)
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
