"""Joining the episodes of several views into one."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rollreg.columns.arrays import per_episode
from rollreg.columns.rearranged import Chained
from rollreg.errors import RollregWarning, UsageError
from rollreg.spec import common_spec
from rollreg.steps.fields import Field, Recipe
from rollreg.steps.gaps import Gaps
from rollreg.steps.meaning import NAMES
from rollreg.steps.table import EpisodeTable
from rollreg.steps.view import StepView
from rollreg.support.digest import digest
from rollreg.support.names import abridged, require_field_name


def concatenate(parts: Mapping[Any, StepView]) -> StepView:
    """Return the episodes of all the parts, one part after another. Errors name parts by key."""
    views = list(parts.values())
    first_key, first = next(iter(parts.items()))
    for key, view in parts.items():
        if differing := sorted(view.fields.keys() ^ first.fields.keys()):
            raise UsageError(
                f"datasets {first_key!r} and {key!r} differ in the fields {', '.join(differing)}: "
                "select or rename first"
            )
    fields = {name: _chained_field(name, views) for name in first.fields}
    _warn_of_other_rates(parts)
    common = _agreed([view.meta for view in views])
    if names := _common_dimension_names(parts):
        common[NAMES] = names
    tables = [_with_own_metadata(view, common) for view in views]
    return StepView(
        fields,
        EpisodeTable.chain(tables, [v.row_count for v in views]),
        common,
        alignment=first.alignment,
        has_terminals=any(v.has_terminals for v in views),
        gaps=Gaps.of_all(v.gaps for v in views),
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
    return joined.with_fields({label: Field(column)})


def _chained_field(name: str, views: Sequence[StepView]) -> Field:
    columns = [view.fields[name].column for view in views]
    if (spec := common_spec(column.spec for column in columns)) is None:
        found = " and ".join(dict.fromkeys(str(column.spec) for column in columns))
        raise UsageError(f"cannot concat {name!r}: no field holds {found}")
    # The result has no origin, so its fields have to remember how the parts were opened.
    options = [view.origin and sorted(view.origin.options.items()) for view in views]
    recipe = Recipe("concat", options, tuple(view.fields[name].recipe for view in views))
    return replace(views[0].fields[name], column=Chained(spec, columns), recipe=recipe)


def _agreed(mappings: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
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
    own = {k: v for k, v in view.meta.items() if k not in common or not _same(v, common[k])}
    return view.table.with_metas(own | meta for meta in view.table.metas) if own else view.table


def _warn_of_other_rates(parts: Mapping[Any, StepView]) -> None:
    rates = [(key, view.meta["fps"]) for key, view in parts.items() if view.meta.get("fps")]
    if other := next((rate for rate in rates if not _same(rate[1], rates[0][1])), None):
        warnings.warn(
            f"the datasets differ in fps: {rates[0][0]!r} has {rates[0][1]}, and {other[0]!r} has "
            f"{other[1]}. A window would span other times in each: resample them first",
            RollregWarning,
            stacklevel=4,
        )


def _common_dimension_names(parts: Mapping[Any, StepView]) -> dict[str, Any]:
    """Return the names of dimensions on which all parts agree, and warn where two contradict."""
    stated = [view.meta.get(NAMES) for view in parts.values()]
    tables = [names if isinstance(names, Mapping) else {} for names in stated]
    contradicted = []
    for field in next(iter(parts.values())).fields:
        labels = [names[field] for names in tables if field in names]
        if not all(_same(other, labels[0]) for other in labels[1:]):
            contradicted.append(repr(field))
    if contradicted:
        warnings.warn(
            f"the datasets give other names to the dimensions of {abridged(contradicted)}, so one "
            "column may mean different things in each. Compare their meta['names']",
            RollregWarning,
            stacklevel=4,
        )
    return _agreed(tables)
