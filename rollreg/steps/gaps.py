"""What a reader could not take from a source, and what it could not decide."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from rollreg.errors import UsageError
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
        unless_mapped: Whether it also lapses once that field has been transformed.
        unless_to: The formats to which converting is right all the same.
    """

    reason: str
    uses: Collection[Use]
    field: str | None = None
    unless_mapped: bool = False
    unless_to: Collection[str] = ()

    def concerns(self, fields: Iterable[Field]) -> bool:
        """Return whether it holds for a view with these fields."""
        recipes = (part for each in fields for part in self._parts(each.recipe))
        return self.field is None or Recipe("stored", self.field) in recipes

    def _parts(self, recipe: Recipe) -> Iterable[Recipe]:
        yield recipe
        if not (self.unless_mapped and recipe.operation == "map"):
            for part in recipe.inputs:
                yield from self._parts(part)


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

    def require_allowed(self, use: Use, fields: Collection[Field], to: str | None = None) -> None:
        """Raise a `UsageError` if this use of these fields is refused."""
        for refusal in self.refusals:
            if use in refusal.uses and to not in refusal.unless_to and refusal.concerns(fields):
                raise UsageError(refusal.reason)
