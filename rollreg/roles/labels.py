"""The role and the names of dimensions of each field, and how they follow a view's changes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from rollreg.errors import UsageError
from rollreg.roles.guessing import guess_roles, names_joints_of
from rollreg.roles.mapping import Roles
from rollreg.roles.vocabulary import (
    ACTIONS,
    NEXT,
    PICTURES,
    Meaning,
    fits,
    is_exclusive,
    require_role,
    twin_of,
)
from rollreg.spec import Spec
from rollreg.support.names import require_known_fields


class Crop(NamedTuple):
    """A random crop that a picture has been through.

    Attributes:
        placement: What decides where it cuts, apart from the draws.
        size: The picture's height and width before it.
        drawn_by: The field whose random draws it uses.
        is_grouped: Whether the user said which fields share them.
        label: What its key is derived by, which has to be the same for all that share it.
    """

    placement: object
    size: tuple[int | None, ...]
    drawn_by: str
    is_grouped: bool
    label: int


@dataclass(frozen=True)
class Label:
    """What one field means.

    Attributes:
        role: The role that it claims. `Labels.roles` decides contested claims.
        is_declared: Whether a reader or the user gave that role, or said that it has none.
        names: The names of the dimensions along its last axis.
        needs_names: Whether it lost its names in a mixture, of which some part has its dimensions
            at other positions than the state has them.
        transforms: Those that it has been through.
        inherited: For a next observation, the transforms that it has from its twin.
        inherited_as_stored: Those that it had from its twin before it became a transition's.
        joins: The fields that it has side by side, if it was joined because their twins were.
        crops: The random crops that it has been through.
    """

    role: str | None = None
    is_declared: bool = False
    names: tuple[str, ...] | None = None
    needs_names: bool = False
    transforms: tuple[Any, ...] = ()
    inherited: tuple[object, ...] = ()
    inherited_as_stored: tuple[object, ...] = ()
    joins: tuple[str, ...] = ()
    crops: tuple[Crop, ...] = ()


@dataclass(frozen=True, eq=False)
class Labels:
    """The label of each field. It never changes: each method returns new labels."""

    by_field: Mapping[str, Label]

    def __getitem__(self, field: str) -> Label:
        return self.by_field[field]

    @cached_property
    def roles(self) -> Roles:
        """Each field's role. A contested one goes only to a lone declared claim."""
        labels = self.by_field
        claimed = Counter(label.role for label in labels.values())
        declared = Counter(label.role for label in labels.values() if label.is_declared)
        roles = {}
        for field, label in labels.items():
            rivals = (declared if label.is_declared else claimed)[label.role]
            if label.role and not (is_exclusive(label.role) and rivals > 1):
                roles[field] = "action:target" if self._names_joints(label) else label.role
        return Roles(roles)

    def claimants(self, role: str) -> list[str]:
        """Return the field that has an exclusive role or, if it is contested, all that claim it."""
        claims = [field for field, label in self.by_field.items() if label.role == role]
        return self.roles.having(role) or claims

    def _names_joints(self, label: Label) -> bool:
        if label.role != "action" or label.is_declared or not label.names:
            return False
        states = (other.names for other in self.by_field.values() if other.role == "state")
        return any(names_joints_of(label.names, names) for names in states if names)

    @cached_property
    def names(self) -> dict[str, list[str]]:
        """The names of the dimensions of each field that has any."""
        return {field: list(label.names) for field, label in self.by_field.items() if label.names}

    def pairs_only_by_name(self, field: str) -> bool:
        """Return whether a state has some of a field's dimensions at other positions."""
        names = self[field].names or ()
        states = (self[state].names or () for state in self.roles.having("state"))
        return self[field].needs_names or any(
            name in other and other[position : position + 1] != (name,)
            for other in states
            for position, name in enumerate(names)
        )

    def meaning(self, field: str) -> Meaning:
        """Return a field's meaning for a transform. A next observation has that of its twin."""
        twin = twin_of(self.roles.get(field))
        names = self[field].names or (self[twin].names if twin else None)
        return Meaning(self.roles.get(twin or field), names)

    def updated(self, changes: Mapping[str, Label]) -> Labels:
        """Return labels in which these are added, or replace those of the same field."""
        return Labels({**self.by_field, **changes})

    def with_guesses(self, fields: Sequence[str], specs: Mapping[str, Spec]) -> Labels:
        """Give these fields the roles that their names suggest.

        A declared role stays, unless the field has just been given the name of an action.
        """
        guesses, changes = guess_roles(specs), {}
        for field in fields:
            label, guess = self.by_field.get(field, Label()), guesses[field]
            is_vaguer = guess in ("state", "camera") and label.role in PICTURES
            if guess == "action" and label.role not in ACTIONS:  # Such as a leader arm's joints.
                label = replace(label, role=guess, is_declared=False)
            elif guess and not (label.is_declared or is_vaguer or twin_of(label.role)):
                label = replace(label, role=guess)
            changes[field] = label
        return self.updated(changes)

    def with_roles(self, roles: Mapping[str, str | None], specs: Mapping[str, Spec]) -> Labels:
        """Declare these roles. A field that had one of the exclusive ones loses it.

        Raises:
            UsageError: A field or role is unknown, a role does not fit, or two fields get the same.
        """
        require_known_fields(roles, specs)
        owners: dict[str, str] = {}
        for field, role in roles.items():
            if role is None:
                continue
            require_role(field, role, specs[field])
            if (twin := twin_of(role)) is not None:
                require_known_fields([twin], [other for other in specs if other != field])
            if is_exclusive(role) and owners.setdefault(role, field) != field:
                raise UsageError(f"only one field can be the {role}: {owners[role]!r} or {field!r}")
        losers = (field for field, label in self.by_field.items() if label.role in owners)
        changes = {**dict.fromkeys(losers), **roles}
        return self.updated(
            {f: replace(self[f], role=role, is_declared=True) for f, role in changes.items()}
        )

    def with_names(self, names: Mapping[str, tuple[str, ...]]) -> Labels:
        """Give these fields these names of dimensions, and all others none."""
        return Labels({f: replace(label, names=names.get(f)) for f, label in self.by_field.items()})

    def after(self, field: str, meaning: Meaning, step: Spec) -> Labels:
        """Return the labels once a field has other values, which have this meaning and spec."""
        label = self[field]
        names = meaning.names if meaning.names and names_fit(meaning.names, step) else None
        if not twin_of(label.role) and (field in self.roles or meaning.role):
            role = meaning.role if meaning.role and fits(meaning.role, step) else None
            # An action's kind is settled now, since names can no longer show it.
            label = replace(label, role=role, is_declared=label.is_declared or role in ACTIONS)
        return self.updated({field: replace(label, names=names)})

    def projected(self, sources: Mapping[str, str], specs: Mapping[str, Spec]) -> Labels:
        """Return the label of `sources[name]` under each name, for fields with these specs."""
        new_names = {old: new for new, old in sources.items()}
        labels = {}
        for name, source in sources.items():
            label = self.by_field.get(source, Label())
            if (twin := twin_of(label.role)) is not None:
                label = replace(label, role=NEXT + new_names[twin] if twin in new_names else None)
            elif self._names_joints(label):  # The state that showed it may be gone.
                label = replace(label, role="action:target", is_declared=True)
            crops = (
                crop._replace(drawn_by=new_names.get(crop.drawn_by, name)) for crop in label.crops
            )
            labels[name] = replace(label, crops=tuple(crops))
        renamed = [name for name, source in sources.items() if name != source]
        new_specs = {name: specs[source] for name, source in sources.items()}
        return Labels(labels).with_guesses(renamed, new_specs) if renamed else Labels(labels)


def names_fit(names: Sequence[str], step: Spec) -> bool:
    """Return whether there is a name for each dimension along a step's last axis."""
    return step.kind == "array" and len(names) == (step.shape or (1,))[-1]


def common_role(roles: Sequence[str | None]) -> str | None:
    """Return the role of a field that has the values of fields with these roles."""
    distinct = set(filter(None, roles))
    if distinct and distinct <= set(ACTIONS):
        return roles[0] if len(set(roles)) == 1 else "action"
    return distinct.pop() if len(distinct) == 1 else None


def common_labels(parts: Sequence[Labels]) -> Labels:
    """Return the labels of fields that have the rows of several parts, or of some of them."""
    labels = {}
    for field in dict.fromkeys(field for part in parts for field in part.by_field):
        owners = [part for part in parts if field in part.by_field]
        first, role = owners[0][field], common_role([part.roles.get(field) for part in owners])
        is_open = all(part[field].role == role and not part[field].is_declared for part in owners)
        same_names = all(part[field].names == first.names for part in owners)
        by_name = role in ACTIONS and any(part.pairs_only_by_name(field) for part in owners)
        labels[field] = replace(
            first,
            role=role,
            is_declared=not is_open,
            names=first.names if same_names else None,
            needs_names=by_name and not (same_names and first.names),
        )
    return Labels(labels)
