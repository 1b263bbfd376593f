"""Keeping the copies of an instruction true, once the instruction has been replaced."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rollreg.columns.context import ReadContext
from rollreg.errors import DataError
from rollreg.roles.guessing import usual_role
from rollreg.spec import Array, Spec
from rollreg.steps.deriving import DerivedColumn
from rollreg.steps.episodes import Episode
from rollreg.steps.fields import Field, Recipe
from rollreg.steps.view import StepView

_TEXT = Spec((), object)
_FIXED_DRAWS = ReadContext(seed=0)


def with_copies_replaced(before: StepView, after: StepView) -> StepView:
    """Return `after`, with the new instruction wherever a field or metadata had the old one."""
    name = before.roles.one("instruction")
    if name is None or after.fields[name] is before.fields[name]:
        return after
    if not before.specs[name] == after.specs[name] == _TEXT:
        return after
    texts = replace(after, fields={"old": before.fields[name], "new": after.fields[name]})
    fields = dict(after.fields)
    for other, field in before.fields.items():
        if field is after.fields[other] and _is_stored_text(field) and texts.table.lengths.any():
            inputs = replace(texts, fields={**texts.fields, "copy": field})
            column = DerivedColumn(inputs, other, _ReplacedCopy(usual_role(other) == "instruction"))
            fields[other] = Field(column, Recipe("derived", other, (field.recipe,), _TEXT))
    keys = {key for meta in texts.table.metas for key in meta}
    copies = {key for key in keys if usual_role(key) == "instruction"}
    metas = (
        meta if copies.isdisjoint(meta) else _ReplacedMeta(texts, position, copies)
        for position, meta in enumerate(texts.table.metas)
    )
    return replace(after, fields=fields, table=after.table.with_metas(metas))


def _is_stored_text(field: Field) -> bool:
    """Return whether a field is stored text, or a copy that has been replaced before.

    What the user derived or mapped is no copy.
    """
    return field.column.spec == _TEXT and not any(
        part.operation == "map" or (part.operation == "derived" and not part.inputs)
        for part in field.recipe.walk()
    )


@dataclass(frozen=True)
class _ReplacedCopy:
    """Gives the new instruction at each step at which a field had the old one."""

    also_if_empty: bool

    def __call__(self, episode: Episode) -> Array:
        steps = episode.read()
        is_copy = (steps["copy"] == steps["old"]) & ((steps["copy"] != "") | self.also_if_empty)
        return np.where(is_copy, steps["new"], steps["copy"])


class _ReplacedMeta(Mapping[str, Any]):
    """An episode's metadata, whose copies of the instruction are replaced when one is first read.

    Args:
        texts: A view with the instruction before and after, as the fields `old` and `new`.
        position: The episode's place in that view.
        copies: The keys that may hold the instruction.
    """

    def __init__(self, texts: StepView, position: int, copies: Container[str]) -> None:
        self._texts, self._position, self._copies = texts, position, copies
        self._stored: Mapping[str, Any] = texts.table.metas[position]

    @cached_property
    def _old_and_new(self) -> tuple[set[str], list[str]]:
        episode = Episode(self._texts, self._position, _FIXED_DRAWS)
        with suppress(DataError):  # Reading the episode raises it again, so no stale text is used.
            steps = episode.read()
            return set(steps["old"]), list(dict.fromkeys(map(str, steps["new"])))
        return set(), []

    def __getitem__(self, key: str) -> Any:
        value = self._stored[key]
        if key not in self._copies:
            return value
        old, new = self._old_and_new
        if isinstance(value, list | tuple):
            return value if old.isdisjoint(map(str, value)) else new
        return new[0] if isinstance(value, str) and value in old else value

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)

    def __or__(self, other: Mapping[str, Any]) -> dict[str, Any]:
        return {**self, **other}

    def __ror__(self, other: Mapping[str, Any]) -> dict[str, Any]:
        return {**other, **self}

    def copy(self) -> dict[str, Any]:
        """Return a dict, as a read-only proxy of one does."""
        return dict(self)

    def __repr__(self) -> str:
        return repr(dict(self))
