"""What a reader could not take from a source, and what it could not decide."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from rollreg.roles.mapping import Roles
from rollreg.roles.vocabulary import ACTIONS
from rollreg.steps.fields import Field, Recipe

Use: TypeAlias = Literal["windows", "transitions", "batches", "convert"]


@dataclass(frozen=True)
class Refusal:
    """Refuse some uses of a dataset, which would be wrong until the user has decided something.

    A reader passes these to `Dataset`. The data can still be opened, read and checked.

    Attributes:
        reason: The cause, and the option that settles it.
        uses: Any of "windows", "transitions", "batches" and "convert".
        field: The stored field that it is about. It lapses once a view no longer has that.
        only_as_action: Whether it holds only while that field is an action, or a part of one.
        unless_mapped: It also lapses once that field has been through a transform of these classes.
        unless_to: The formats to which converting is right all the same.
    """

    reason: str
    uses: Collection[Use]
    field: str | None = None
    only_as_action: bool = False
    unless_mapped: tuple[type, ...] = ()
    unless_to: Collection[str] = ()

    def concerns(self, fields: Mapping[str, Field], roles: Roles) -> bool:
        """Return whether it holds for a view with these fields."""
        names = roles.having(*ACTIONS) if self.only_as_action else fields
        recipes = (fields[name].recipe for name in names if name in fields)
        return self.field is None or any(map(self._has_the_field, recipes))

    def _has_the_field(self, recipe: Recipe) -> bool:
        if recipe.operation == "stored":
            return recipe.argument == self.field
        is_mended = isinstance(recipe.argument, self.unless_mapped)
        return not is_mended and any(map(self._has_the_field, recipe.inputs))


MIXED_ALIGNMENTS = Refusal(
    "these episodes were joined from datasets of different alignments, so their last rows mean "
    "different things. Make the transitions of each and mix those, or say which alignment holds "
    "for all, with with_roles(alignment=) or --alignment",
    uses=("transitions", "convert"),
)


@dataclass(frozen=True)
class Gaps:
    """What a view lacks of its source.

    Attributes:
        unread: The reason for each array, topic or file that is in no field.
        unread_episodes: The reason for each episode, or part of one, that is missing.
        refusals: The uses that would be wrong.
    """

    unread: Mapping[str, str] = field(default_factory=dict)
    unread_episodes: Mapping[str, str] = field(default_factory=dict)
    refusals: tuple[Refusal, ...] = ()

    @classmethod
    def of_all(cls, parts: Iterable[Gaps]) -> Gaps:
        """Return the gaps of several views together."""
        each = list(parts)
        return cls(
            {name: why for part in each for name, why in part.unread.items()},
            {name: why for part in each for name, why in part.unread_episodes.items()},
            tuple(refusal for part in each for refusal in part.refusals),
        )
