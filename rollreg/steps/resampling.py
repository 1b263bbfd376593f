"""A view at another rate, in which each step stands for the stored transitions that it covers."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from rollreg.columns.base import Column
from rollreg.columns.rearranged import Chained, ChosenRows
from rollreg.errors import UsageError
from rollreg.roles.vocabulary import ENDS, Alignment, twin_of
from rollreg.spec import Rows
from rollreg.steps.covering import Cover, Reduced
from rollreg.steps.ends import with_marked_borders
from rollreg.steps.fields import Recipe
from rollreg.steps.gaps import MIXED_ALIGNMENTS
from rollreg.steps.thinning import at_steps
from rollreg.steps.view import StepView
from rollreg.support.names import require_known_fields
from rollreg.transforms.dimensions import as_dims, positions, width_of

_MAX_REPEATS = 1000  # Resampling to a rate so many times the stored one is surely a mistake.
_RATE_TOLERANCE = 1.05  # Rates that are measured, as a bag's are, differ a little.


def resample(view: StepView, fps: Any, hold: Any) -> StepView:
    """Return the view of `Dataset.resample`."""
    if not _is_rate(fps):
        raise UsageError(f"fps must be a number above 0, not {fps!r}")
    # The parts of a concatenation leave their rates with their episodes, if those differ.
    rates = [meta.get("fps") for meta in view.table.metas]
    rates = [view.plain_meta.get("fps") or rate for rate in rates]
    if not all(map(_is_rate, rates or [view.plain_meta.get("fps", fps)])):
        raise UsageError(
            "cannot resample a dataset that does not say its rate: call with_meta(fps=...) first"
        )
    if rates and fps > _MAX_REPEATS * min(rates):
        raise UsageError(f"cannot resample from {min(rates)} to {fps} steps a second: too many")
    if any(rate != fps for rate in rates):
        if MIXED_ALIGNMENTS in view.gaps.refusals:
            raise UsageError(
                "these episodes were joined from datasets of different alignments, so only some "
                "end in a final observation: resample each before concat"
            )
        lengths = view.table.lengths.tolist()
        chosen = [
            _nearest(length, rate, fps, view.alignment)
            for length, rate in zip(lengths, rates, strict=True)
        ]
        view = _resampled(view, chosen, _held_dimensions(view, hold))
    metas = (meta | {"fps": fps} if "fps" in meta else meta for meta in view.table.metas)
    table, meta = view.table.with_metas(metas), {**view.plain_meta, "fps": fps}
    return replace(view, table=table, plain_meta=meta)


def require_one_rate(view: StepView, use: str) -> None:
    """Refuse a use that counts in steps, if the episodes state different rates."""
    if "fps" in view.plain_meta:
        return
    rates = sorted({meta["fps"] for meta in view.table.metas if _is_rate(meta.get("fps"))})
    if rates and rates[-1] > rates[0] * _RATE_TOLERANCE:
        raise UsageError(
            f"these episodes differ in fps, from {rates[0]} to {rates[-1]}, so {use} would span "
            "other times in each. Call resample(fps) first, or keep the rates apart with rr.mix"
        )


def _is_rate(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < math.inf


def _nearest(length: int, stored_fps: float, fps: float, alignment: Alignment) -> Rows:
    """Return the stored step nearest in time to each new one. A final observation stays last."""
    enough = np.arange(math.ceil(length * float(fps) / float(stored_fps)) + 1)
    steps = np.floor(enough * float(stored_fps) / float(fps) + 0.5).astype(np.int64)
    if alignment == "action" or not length:
        return steps[steps < length]
    return np.append(steps[steps < length - 1], length - 1)


def _held_dimensions(view: StepView, hold: Any) -> dict[str, Sequence[int]]:
    """Return the dimensions that are held, for each action of which the others are summed."""
    plain, deltas = view.roles.having("action"), view.roles.having("action:delta")
    if hold is not None and not isinstance(hold, Mapping):
        if len(fields := plain or deltas) != 1:
            found = ", ".join(fields) or "none"
            raise UsageError(
                f"hold= needs a dict like {{field: dimensions}}: the actions are {found}"
            )
        hold = {fields[0]: hold}
    hold = hold or {}
    require_known_fields(hold, [*plain, *deltas])
    if unknown := [name for name in plain if name not in hold]:
        raise UsageError(
            f"cannot resample {unknown[0]!r}: it is not known whether that action may be held, or "
            f'adds up. Give it the role "action:target" or "action:delta", with with_roles or '
            "--role, or pass hold= with the dimensions that are held while the others are summed"
        )
    return {
        name: positions(
            "hold",
            as_dims("hold", hold.get(name, ())),
            width_of(view.specs[name]),
            view.labels[name].names,
        )
        for name in [*plain, *deltas]
    }


def _resampled(
    view: StepView, chosen: Sequence[Rows], held: Mapping[str, Sequence[int]]
) -> StepView:
    result, table = at_steps(view, chosen), view.table
    rows = np.concatenate(chosen) + table.starts.repeat(result.table.lengths)
    following = Cover.of_following(rows, result.table.lengths, table.starts + table.lengths)
    preceding = Cover.of_preceding(rows, result.table.lengths)
    # Unless a row has a whole transition, its flags belong to the observation that was reached.
    transitions = preceding if view.alignment == "arrival" else following
    flags = following if view.alignment == "action" else preceding
    fields = dict(result.fields)
    outcomes = ("reward", "discount", "success", *ENDS, "first", "last")
    # Fields that contend for one of these roles are combined as if they had it.
    claimed = {name: role for role in outcomes for name in view.labels.claimants(role)}
    for name, role in {**claimed, **view.roles}.items():
        field, column = view.fields[name], view.fields[name].column
        if role == "reward" or name in held:
            column = Reduced(column, transitions, "sum", held.get(name, ()))
        elif role == "discount":
            column = Reduced(column, transitions, "product")
        elif role == "success":
            column = Reduced(column, flags, "any")
        elif role in (*ENDS, "last"):
            column = Reduced(column, flags, "end")
        elif role == "first":  # Of the repeats of a step, only the earliest keeps it.
            counts = np.maximum(following.counts, 1) * (preceding.counts > 0)
            column = Reduced(column, Cover(rows, counts), "start")
        elif role == "action:target":
            fields[name] = replace(field, column=ChosenRows(column, transitions.firsts))
            continue
        elif twin := twin_of(role):
            column = _last_next(view, twin, name, following)
        else:
            continue
        how = "reduced" if isinstance(column, Reduced) else None
        recipe = Recipe("adjusted", how, (field.recipe,), column.spec)
        fields[name] = replace(field, column=column, recipe=recipe)
    return with_marked_borders(replace(result, fields=fields))


def _last_next(view: StepView, observation: str, twin: str, cover: Cover) -> Column:
    """Return the next observation of the last transition that each step covers, or else its own."""
    own, following = view.fields[observation].column, view.fields[twin].column
    last_rows = cover.firsts + cover.counts - 1
    if cover.counts.all():
        return ChosenRows(following, last_rows)
    if own.spec != following.spec:
        raise UsageError(
            f"cannot repeat steps: {observation!r} is {own.spec}, but {twin!r} is {following.spec}"
        )
    rows = np.where(cover.counts > 0, last_rows, len(following) + cover.firsts)
    return ChosenRows(Chained(following.spec, [following, own]), rows)
