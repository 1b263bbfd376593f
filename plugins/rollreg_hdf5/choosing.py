"""The writers' options that name fields, which override the dataset's roles."""

from collections.abc import Sequence

import rollreg as rr
from rollreg.support import unknown_name
from rollreg_hdf5.trees import top_level

GUESSED_NOTE = "no field has the role of an observation: choose with -w observation="
_NEVER_GUESSED = ("info", "infos", "fail", "states")


class ChosenFields:
    """The fields that the user has named as the observation, the action and the reward.

    The first two are lists, or names with commas between them. A name may also be a folder of
    fields, such as `obs`.
    """

    def __init__(
        self,
        observation: str | Sequence[str] | None,
        action: str | Sequence[str] | None,
        reward: str | None,
    ) -> None:
        self.observation = _names("observation", observation)
        self.action, self.reward = _names("action", action), reward

    def applied(self, data: rr.Dataset) -> rr.Dataset:
        """Return the dataset with those roles. If it has no observation, one is guessed."""
        roles = data.roles
        for names, family, role in (
            (self.observation, roles.observations, "state"),
            (self.action, roles.actions, "action"),
        ):
            if names:
                chosen = {f: roles[f] if f in family else role for f in _fields(data, names)}
                data = data.with_roles(dict.fromkeys(family) | chosen)
        if self.reward is not None:
            data = data.with_roles({self.reward: "reward"})
        return data.with_roles(dict.fromkeys(self.guessed(data), "state"))

    def guessed(self, data: rr.Dataset) -> list[str]:
        """Return the fields of numbers without a role, if they have to serve as the observation."""
        if self.observation or data.roles.observations:
            return []
        return [
            name
            for name, spec in data.specs.items()
            if name not in data.roles and spec.kind != "text" and not name.startswith("next")
            if top_level(name) not in _NEVER_GUESSED and rr.Roles.usual(name) in (None, "state")
        ]


def keys_of(fields: Sequence[str], option: Sequence[str]) -> dict[str, str]:
    """Return each field's key among the observations or actions, which is "" for a lone one."""
    if len(option) == 1 and all(field.startswith(option[0]) for field in fields):
        return {field: field[len(option[0]) + 1 :] for field in fields}
    return rr.Roles.short_names(fields)


def _names(option: str, value: str | Sequence[str] | None) -> tuple[str, ...]:
    if value is None:
        return ()
    names = value.split(",") if isinstance(value, str) else value
    if not isinstance(names, Sequence) or not names or not all(isinstance(n, str) for n in names):
        raise rr.UsageError(f"{option} must name one or more fields, not {value!r}")
    return tuple(names)


def _fields(data: rr.Dataset, names: Sequence[str]) -> list[str]:
    fields = []
    for name in names:
        below = [field for field in data.specs if field.startswith((f"{name}/", f"{name}."))]
        if name not in data.specs and not below:
            raise unknown_name("field", name, data.specs)
        fields += [name] if name in data.specs else below
    return fields
