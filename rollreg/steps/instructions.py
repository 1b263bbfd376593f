"""Keeping the copies of an instruction true, once the instruction has been replaced."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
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
    metas = (_replaced_meta(Episode(texts, i, _FIXED_DRAWS)) for i in range(len(texts.table)))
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


def _replaced_meta(episode: Episode) -> Mapping[str, Any]:
    meta = dict(episode.meta)
    keys = [key for key in meta if usual_role(key) == "instruction"]
    if keys and episode.readable and len(episode):
        with suppress(DataError):  # Reading the episode raises it again, so no stale text is used.
            steps = episode.read()
            old, new = set(steps["old"]), list(dict.fromkeys(steps["new"]))
            for key in keys:
                if isinstance(meta[key], list | tuple) and not old.isdisjoint(map(str, meta[key])):
                    meta[key] = new
                elif isinstance(meta[key], str) and meta[key] in old:
                    meta[key] = new[0]
    return meta
