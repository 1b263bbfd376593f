"""Keeping the roles of fields, and the names of their dimensions, true as a view changes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from rollreg.errors import UsageError
from rollreg.roles.guessing import guess_roles, names_joints_of
from rollreg.roles.mapping import Roles
from rollreg.roles.vocabulary import NEXT, fits, is_exclusive, require_role, twin_of
from rollreg.spec import Spec
from rollreg.support.names import require_known_fields

NAMES = "names"
"""The key of the metadata that has, for some fields, the names of their dimensions."""


@dataclass(frozen=True, kw_only=True)
class Claimant:
    """A field of steps or of samples, as far as its role goes.

    Attributes:
        role: The role that it claims. `settled_roles` decides contested claims.
        is_declared: Whether a reader or the user gave that role, or said that it has none.
    """

    role: str | None = None
    is_declared: bool = False


F = TypeVar("F", bound=Claimant)


def settled_roles(fields: Mapping[str, Claimant], names: Mapping[str, Sequence[str]]) -> Roles:
    """Return each field's role. A contested one goes only to a lone declared claim."""
    claims = {name: field.role for name, field in fields.items() if field.role}
    declared = Counter(role for name, role in claims.items() if fields[name].is_declared)
    claimed = Counter(claims.values())
    states = [names[name] for name, role in claims.items() if role == "state" and name in names]
    roles = {}
    for name, role in claims.items():
        rivals = declared[role] if fields[name].is_declared else claimed[role]
        if is_exclusive(role) and rivals > 1:
            continue
        is_open = role == "action" and not fields[name].is_declared and name in names
        if is_open and any(names_joints_of(names[name], state) for state in states):
            role = "action:target"
        roles[name] = role
    return Roles(roles)


def with_guesses(
    fields: Mapping[str, F], specs: Mapping[str, Spec], new: Sequence[str]
) -> dict[str, F]:
    """Return the fields, of which those with a `new` name take the role that it suggests.

    A declared role stays, and so does a guessed one if the new name suggests none.
    """
    guesses, result = guess_roles(specs), dict(fields)
    for name in new:
        field, guess = fields[name], guesses[name]
        is_better = guess and not twin_of(field.role) and not _is_vaguer(guess, field.role)
        if is_better and not field.is_declared:
            result[name] = replace(field, role=guess)
    return result


def _is_vaguer(guess: str, role: str | None) -> bool:
    return guess in ("state", "camera") and role in ("camera", "depth", "mask")


def with_declared(
    fields: Mapping[str, F], specs: Mapping[str, Spec], roles: Mapping[str, str | None]
) -> dict[str, F]:
    """Return the fields with these roles. A field that had an exclusive one before loses it.

    Raises:
        UsageError: A field or role is unknown, a role does not fit, or two fields get the same.
    """
    require_known_fields(roles, fields)
    owners: dict[str, str] = {}
    for name, role in roles.items():
        if role is None:
            continue
        require_role(name, role, specs[name])
        if (twin := twin_of(role)) is not None:
            require_known_fields([twin], [other for other in fields if other != name])
        if is_exclusive(role) and owners.setdefault(role, name) != name:
            raise UsageError(f"only one field can be the {role}: {owners[role]!r} or {name!r}")
    changes = {name: None for name, field in fields.items() if field.role in owners} | dict(roles)
    return dict(fields) | {
        name: replace(fields[name], role=role, is_declared=True) for name, role in changes.items()
    }


def projected(
    fields: Mapping[str, F], sources: Mapping[str, str], specs: Mapping[str, Spec]
) -> dict[str, F]:
    """Return the field `sources[name]` under each name. Next observations follow their twins."""
    new_names = {old: new for new, old in sources.items()}
    result = {}
    for name, source in sources.items():
        field = fields[source]
        if (twin := twin_of(field.role)) is not None:
            field = replace(field, role=NEXT + new_names[twin] if twin in new_names else None)
        result[name] = field
    renamed = [name for name, source in sources.items() if name != source]
    return with_guesses(result, {name: specs[old] for name, old in sources.items()}, renamed)


def role_if_it_fits(role: str | None, spec: Spec) -> str | None:
    """Return a field's role after its steps have changed, which is none if they no longer fit."""
    return role if role and fits(role, spec) else None


def names_in(meta: Mapping[str, Any]) -> Mapping[str, Sequence[str]]:
    """Return the names of the dimensions of each field that has any."""
    names = meta.get(NAMES)
    return names if isinstance(names, Mapping) else {}


def with_names(
    meta: Mapping[str, Any], changes: Mapping[str, Sequence[str] | None]
) -> Mapping[str, Any]:
    """Return metadata in which these fields have these names of dimensions, or have none."""
    names = {**names_in(meta), **changes}
    kept = {field: list(labels) for field, labels in names.items() if labels is not None}
    if kept == names_in(meta):
        return meta
    return {**meta, NAMES: kept} if kept else {k: v for k, v in meta.items() if k != NAMES}


def with_names_moved(meta: Mapping[str, Any], sources: Mapping[str, str]) -> Mapping[str, Any]:
    """Return metadata in which the names of dimensions follow their fields to their new names."""
    names = names_in(meta)
    moved = {name: names[source] for name, source in sources.items() if source in names}
    return with_names(meta, {**dict.fromkeys(names), **moved})
