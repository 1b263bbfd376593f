"""Joining the episodes of several views into one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rollreg.columns.arrays import per_episode
from rollreg.columns.rearranged import Chained
from rollreg.errors import UsageError
from rollreg.roles.labels import common_labels
from rollreg.spec import common_spec
from rollreg.steps.aligning import require_same_pairing
from rollreg.steps.fields import Field, Recipe
from rollreg.steps.gaps import MIXED_ALIGNMENTS, Gaps
from rollreg.steps.table import EpisodeTable
from rollreg.steps.view import StepView
from rollreg.support.digest import digest
from rollreg.support.names import require_field_name


def concatenate(parts: Mapping[Any, StepView]) -> StepView:
    """Return the episodes of parts that have the same fields, with dimensions in the same order."""
    views = list(parts.values())
    fields = {name: _chained_field(name, views) for name in views[0].fields}
    meta = agreed([view.plain_meta for view in views])
    tables = [_with_own_metadata(view, meta) for view in views]
    gaps = Gaps.of_all(view.gaps for view in views)
    if len({view.alignment for view in views}) > 1:
        require_same_pairing(parts)
        gaps = replace(gaps, refusals=(*gaps.refusals, MIXED_ALIGNMENTS))
    return StepView(
        fields,
        EpisodeTable.chain(tables, [view.row_count for view in views]),
        meta,
        common_labels([view.labels for view in views]),
        views[0].alignment,
        has_terminals=any(view.has_terminals for view in views),
        gaps=gaps,
    )


def require_same_fields(parts: Mapping[Any, StepView]) -> None:
    """Raise a `UsageError` that names two parts by key, unless all have the same fields."""
    first_key, first = next(iter(parts.items()))
    for key, view in parts.items():
        if differing := sorted(view.fields.keys() ^ first.fields.keys()):
            raise UsageError(
                f"datasets {first_key!r} and {key!r} differ in the fields {', '.join(differing)}: "
                "select or rename first"
            )


def with_prefixed_ids(parts: Mapping[str, StepView]) -> dict[str, StepView]:
    """Return the parts with each episode's id as `<the part's name>/<id>`."""
    return {
        name: replace(view, table=view.table.with_ids(f"{name}/{id}" for id in view.table.ids))
        for name, view in parts.items()
    }


def with_label(joined: StepView, parts: Mapping[Any, StepView], label: str) -> StepView:
    """Add a text field that says which of the concatenated parts each step is from."""
    require_field_name(label)
    if label in joined.fields:
        raise UsageError(f"cannot label the parts as {label!r}: that field exists")
    names = np.array([str(name) for name in parts], object)
    column = per_episode(names, [view.row_count for view in parts.values()])
    return joined.with_fields({label: Field(column, Recipe("derived", label, step=column.spec))})


def _chained_field(name: str, views: Sequence[StepView]) -> Field:
    columns = [view.fields[name].column for view in views]
    if (spec := common_spec(column.spec for column in columns)) is None:
        found = " and ".join(dict.fromkeys(str(column.spec) for column in columns))
        raise UsageError(f"cannot concat {name!r}: no field holds {found}")
    # The result has no origin, so its fields have to remember how the parts were opened.
    options = [view.origin and sorted(view.origin.options.items()) for view in views]
    recipe = Recipe("concat", options, tuple(view.fields[name].recipe for view in views))
    return Field(Chained(spec, columns), recipe, views[0].fields[name].drawn_by)


def agreed(mappings: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return the items that all the mappings have."""
    return {
        key: value
        for key, value in mappings[0].items()
        if all(key in other and _same(other[key], value) for other in mappings[1:])
    }


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, int | float) and isinstance(b, int | float) and a == b:
        return True  # One recording has 30 frames a second, and another 30.0.
    return a is b or digest(a) == digest(b)


def _with_own_metadata(view: StepView, common: Mapping[str, Any]) -> EpisodeTable:
    """Return a part's table, with the metadata that the whole lacks moved to its episodes."""
    own = {k: v for k, v in view.plain_meta.items() if k not in common or not _same(v, common[k])}
    return view.table.with_metas(own | meta for meta in view.table.metas) if own else view.table
