"""The roles of a dataset's fields, and looking fields up by them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from rollreg.roles import guessing
from rollreg.roles.vocabulary import ACTIONS, NEXT, OBSERVATIONS


class Roles(Mapping[str, str]):
    """The role of each field that has one, as `Dataset.roles` gives it.

    Example:
        >>> roles = rr.from_episodes([{"obs": [1, 2], "action": [0, 1], "done": [0, 1]}]).roles
        >>> roles
        {'obs': 'state', 'action': 'action', 'done': 'done'}
        >>> roles.observations, roles.one("reward")
        (['obs'], None)
    """

    def __init__(self, roles: Mapping[str, str]) -> None:
        self._roles = dict(roles)

    def __getitem__(self, field: str) -> str:
        return self._roles[field]

    def __iter__(self) -> Iterator[str]:
        return iter(self._roles)

    def __len__(self) -> int:
        return len(self._roles)

    def __repr__(self) -> str:
        return repr(self._roles)

    def having(self, *roles: str) -> list[str]:
        """Return the fields that have any of these roles, in the dataset's order."""
        return [field for field, role in self._roles.items() if role in roles]

    def one(self, role: str) -> str | None:
        """Return the field with a role that only one can have, such as "reward", or None."""
        return next(iter(self.having(role)), None)

    def next_of(self, field: str) -> str | None:
        """Return the field that has an observation one step later, or None."""
        return self.one(NEXT + field)

    @property
    def observations(self) -> list[str]:
        """The cameras, depths, masks and states."""
        return self.having(*OBSERVATIONS)

    @property
    def actions(self) -> list[str]:
        """The actions of any kind, without those that restate another, as `rel_actions` does."""
        actions = self.having(*ACTIONS)
        return [name for name in actions if guessing.restated_action(name) not in actions]

    @staticmethod
    def usual(name: object) -> str | None:
        """Return the role that a name suggests, such as a topic's or a key's of metadata.

        Example:
            >>> rr.Roles.usual("/robot/instruction"), rr.Roles.usual("dones"), rr.Roles.usual("x")
            ('instruction', 'done', None)
        """
        return guessing.usual_role(name)

    @staticmethod
    def short_names(fields: Sequence[str]) -> dict[str, str]:
        """Return the key of each field in a dict of observations, or of actions.

        That is its name without a usual root, and "" for a lone field that lies under none.

        Example:
            >>> rr.Roles.short_names(["obs/image", "obs/state"]), rr.Roles.short_names(["obs"])
            ({'obs/image': 'image', 'obs/state': 'state'}, {'obs': ''})
        """
        roots = (*guessing.OBSERVATION_ROOTS, *guessing.ACTION_ROOTS)
        short = {}
        for field in fields:
            root = guessing.root_of(field, roots)
            leaf = field[len(root) + 1 :] if root else ""
            short[field] = leaf or (field if len(fields) > 1 else "")
        return short if len(set(short.values())) == len(short) else {f: f for f in fields}
