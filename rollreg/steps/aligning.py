"""Moving actions to the row from which they were taken, and finding parts that disagree on it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rollreg.columns.rearranged import ChosenRows
from rollreg.errors import UsageError
from rollreg.roles.vocabulary import ACTIONS
from rollreg.steps.view import StepView


def fields_between_observations(view: StepView) -> list[str]:
    """Return the actions, rewards and discounts, whose row depends on the alignment."""
    labels = view.labels
    return [
        *view.roles.having(*ACTIONS),
        *labels.claimants("reward"),
        *labels.claimants("discount"),
    ]


def realign(view: StepView) -> StepView:
    """Return the view of `Dataset.realign`."""
    if view.alignment != "arrival":
        return view
    table = view.table
    if table.skips_steps.any():
        raise UsageError(
            "keep_steps has left gaps, and with them actions that were taken from the steps that "
            "are kept: call realign before keep_steps"
        )
    has_steps, following = table.lengths > 0, np.arange(1, view.row_count + 1)
    following[-1:] = 0
    following[(table.starts + table.lengths - 1)[has_steps]] = table.starts[has_steps]
    fields = dict(view.fields)
    for name in fields_between_observations(view):
        fields[name] = replace(fields[name], column=ChosenRows(fields[name].column, following))
    return replace(view, fields=fields, alignment="final-state")


def require_same_pairing(parts: Mapping[Any, StepView]) -> None:
    """Refuse parts of which only some have the alignment "arrival"."""
    arrivals = [key for key, view in parts.items() if view.alignment == "arrival"]
    others = [key for key in parts if key not in arrivals]
    if arrivals and others:
        raise UsageError(
            f"in {arrivals[0]!r} a row has the action that led to it, but in {others[0]!r} the "
            "action that was taken from it. Call realign() on the former, before any windows, or "
            "mix the transitions of each"
        )
