"""Deciding which parts of an earlier run may be used again."""

from collections.abc import Mapping, Sequence

from rollreg.conversion.parts import Task
from rollreg.conversion.receipt import sizes_match
from rollreg.conversion.sampling import runs_user_code, sample_digests
from rollreg.conversion.staging import Staging
from rollreg.conversion.worker import Record
from rollreg.support.threads import ordered_map


class InputChangedError(Exception):
    """The committed parts were made from another source, view or code, or with other options."""


def reusable_parts(tasks: Sequence[Task], staging: Staging, *, skip_bad: bool) -> dict[int, Record]:
    """Return the records of the committed parts that need not be written again, by number.

    Raises:
        InputChangedError: No part may be used. The parts are left as they are.
    """
    records = {t.number: record for t in tasks if (record := Record.read(staging.part(t.number)))}
    now = ordered_map(lambda number: tasks[number].fingerprint(), records)
    unchanged = {
        number: record
        for (number, record), fingerprint in zip(records.items(), now, strict=True)
        if record.fingerprint == fingerprint
    }
    # A part with bad episodes is expected to change: that is what mending them does.
    changed = any(not records[number].faults for number in records.keys() - unchanged.keys())
    if changed or staging.has_other_job() or not _samples_match(tasks, unchanged):
        raise InputChangedError
    usable = {
        number: record
        for number, record in unchanged.items()
        if (skip_bad or not record.faults)
        and (staging.is_assembled or sizes_match(staging.part(number), record.sizes))
    }
    is_incomplete = staging.is_assembled and len(usable) < len(tasks)
    if is_incomplete or not _samples_cover(tasks, unchanged):
        staging.discard()
        return {}
    return usable


def _samples_match(tasks: Sequence[Task], records: Mapping[int, Record]) -> bool:
    """Return whether the view still gives the values that were sampled in these parts."""

    def matches(number: int) -> bool:
        record = records[number]
        return record.samples == sample_digests(tasks[number], record.kept, record.samples)

    return all(list(ordered_map(matches, records)))


def _samples_cover(tasks: Sequence[Task], records: Mapping[int, Record]) -> bool:
    """Return whether each field that runs a user's code is sampled in one of these parts.

    Not every part has a sample, and a run may stop before it has committed one that has.
    """
    sampled: dict[str | None, set[str]] = {}
    for number, record in records.items():
        if tasks[number].dataset.view.table.lengths[record.kept].any():
            sampled.setdefault(tasks[number].split, set()).update(record.samples)
    datasets = {task.split: task.dataset for task in tasks}
    return not any(
        name not in names and runs_user_code(column)
        for split, names in sampled.items()
        for name, column in datasets[split].view.columns.items()
    )
