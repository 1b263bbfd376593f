"""A view in which one field has several others side by side."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from rollreg.columns.joined import Joined
from rollreg.errors import UsageError
from rollreg.roles.labels import Label, common_role, names_fit
from rollreg.roles.vocabulary import ACTIONS, NEXT, OBSERVATIONS, fits, twin_of
from rollreg.spec import Spec
from rollreg.steps.fields import Field, Recipe
from rollreg.steps.view import StepView
from rollreg.support.names import require_known_fields


def join_fields(view: StepView, names: Sequence[str], into: str) -> StepView:
    """Return the view of `Dataset.concat_fields`. Next observations are joined like their twins."""
    for field, label in view.labels.by_field.items():
        if label.joins == tuple(names):  # These were joined when their twins were.
            return view.project({into if name == field else name: name for name in view.fields})
    require_known_fields(names, view.fields)
    twins = [twin for twin in map(view.roles.next_of, names) if twin and twin not in names]
    result = _joined(view, names, into)
    if len(twins) < len(names):
        return result
    twin = f"next_{into}"
    result = _joined(result, twins, twin)
    label = Label(NEXT + into, True, result.labels[into].names, joins=tuple(twins))
    return replace(result, labels=result.labels.updated({twin: label}))


def _joined(view: StepView, names: Sequence[str], into: str) -> StepView:
    parts = [view.fields[name] for name in names]
    column = Joined([part.column for part in parts])
    rest = view.project({name: name for name in view.fields if name not in names})
    if into in rest.fields:
        raise UsageError(f"cannot join fields into {into!r}: that field exists")
    recipe = Recipe("join", None, tuple(part.recipe for part in parts), column.spec)
    result = rest.with_fields({into: Field(column, recipe)})
    label = replace(result.labels[into], names=_joined_names(view, names, column.spec))
    role = _joined_role(view, names, column.spec)
    # The name of an action makes it one, as after `rename`. Such are a leader arm's joints.
    if role and (role in ACTIONS or label.role != "action"):
        label = replace(label, role=role, is_declared=role != "action")
    return replace(result, labels=result.labels.updated({into: label}))


def _joined_role(view: StepView, names: Sequence[str], spec: Spec) -> str | None:
    roles = [view.roles.get(name) for name in names]
    if all(role in ACTIONS for role in roles):
        return common_role(roles)
    if all(role in OBSERVATIONS for role in roles):
        return common_role(roles) or "state"
    role = roles[0]
    return role if role and len(roles) == 1 and fits(role, spec) and not twin_of(role) else None


def _joined_names(view: StepView, fields: Sequence[str], spec: Spec) -> tuple[str, ...] | None:
    """Return the parts' names of dimensions. A part with one number goes by its field's name."""
    names = tuple(name for field in fields for name in view.labels[field].names or [field])
    has_any = any(view.labels[field].names for field in fields)
    return names if has_any and names_fit(names, spec) else None
