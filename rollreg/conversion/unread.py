"""Refusing a conversion that would lose what the reader could not take, unless the user agrees."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Literal, TypeAlias

from rollreg.dataset.dataset import Dataset
from rollreg.errors import UsageError, WrongTypeError
from rollreg.formats.writer import Plan, Splits
from rollreg.support.names import abridged, suggestion

LeaveOut: TypeAlias = Collection[str] | Literal["all"]
_MOST_LISTED = 10


def names_to_leave_out(leave_out: LeaveOut, splits: Splits) -> list[str]:
    """Return `leave_out` as a list, or raise a `UsageError` if it names a field."""
    is_list = isinstance(leave_out, Iterable) and not isinstance(leave_out, str)
    names = list(leave_out) if is_list else [leave_out]
    if not all(isinstance(name, str) for name in names):
        raise WrongTypeError(f'leave_out takes a list of names, or "all", not {leave_out!r}')
    unread = _unread(splits)
    for name in map(str, names):
        if name not in unread and any(name in data for data in splits.values()):
            raise UsageError(
                f"{name!r} is a field, and --leave-out (leave_out=) is for what could not be read: "
                "choose the fields with --fields (select)"
            )
    return list(map(str, names))


def without_unread(data: Dataset, names: Collection[str]) -> Dataset:
    """Return the dataset without these entries in `unread`, so that no writer carries them over."""
    gaps = data.view.gaps
    unread = {name: reason for name, reason in gaps.unread.items() if name not in names}
    return data.with_view(replace(data.view, gaps=replace(gaps, unread=unread)))


def accounting_for_unread(plan: Plan, splits: Splits, leave_out: Collection[str]) -> Plan:
    """Return the plan with a refusal of what would be lost, and a note of what is left out."""
    lost = {name: why for name, why in _unread(splits).items() if name not in plan.carried}
    refused = [] if "all" in leave_out else [name for name in lost if name not in leave_out]
    refusals = [f"{name} is unread: {lost[name]}" for name in refused[:_MOST_LISTED]]
    if refused:
        more = len(refused) - len(refusals)
        misspelt = "".join(suggestion(name, refused) for name in leave_out if name not in lost)
        refusals.append(
            (f"{more:,} more are unread, which `rollreg info` lists. " if more else "")
            + "To convert without it, name each with --leave-out NAME (leave_out=[NAME]), "
            + f"or pass --leave-out all.{misspelt}"
        )
    notes = [f"left out, as asked: {abridged(lost)}"] if lost and not refused else []
    return replace(plan, refusals=[*plan.refusals, *refusals], notes=[*plan.notes, *notes])


def _unread(splits: Splits) -> dict[str, str]:
    return {name: reason for data in splits.values() for name, reason in data.unread.items()}
