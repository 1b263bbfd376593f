"""Deciding which parts of an earlier run may be used again."""

from collections.abc import Sequence

from rollreg.conversion.parts import Task
from rollreg.conversion.receipt import sizes_match
from rollreg.conversion.staging import Staging
from rollreg.conversion.worker import Record
from rollreg.support.threads import ordered_map


def reusable_parts(
    tasks: Sequence[Task], staging: Staging, *, skip_bad: bool
) -> dict[int, Record] | None:
    """Return the records of the committed parts that need not be written again, by number.

    Returns:
        None if the parts were made from another source or view, or with other options. They are
        left as they are.
    """
    records = {t.number: record for t in tasks if (record := Record.read(staging.part(t.number)))}
    now = ordered_map(lambda number: tasks[number].fingerprint(), records)
    unchanged = {
        number: record
        for (number, record), fingerprint in zip(records.items(), now, strict=True)
        if record.fingerprint == fingerprint
    }
    # A part with bad episodes is expected to change, since the user may have mended them.
    changed = any(not records[number].faults for number in records.keys() - unchanged.keys())
    if changed or staging.has_other_job():
        return None
    usable = {
        number: record
        for number, record in unchanged.items()
        if (skip_bad or not record.faults)
        and (staging.is_assembled or sizes_match(staging.part(number), record.sizes))
    }
    if staging.is_assembled and len(usable) < len(tasks):
        staging.discard()
        return {}
    return usable
