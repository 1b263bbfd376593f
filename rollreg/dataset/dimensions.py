"""Choosing the dimensions of fields, and putting those of several datasets in one order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from rollreg.columns.arrays import ArrayColumn
from rollreg.columns.rearranged import OneRowRepeated
from rollreg.dataset.mapping import Request, map_fields
from rollreg.dataset.state import State
from rollreg.errors import UsageError
from rollreg.roles.dimensions import reordering
from rollreg.roles.labels import Label
from rollreg.roles.vocabulary import twin_of
from rollreg.samples.base import SampleField
from rollreg.samples.constants import Constant, WithConstants
from rollreg.spec import Spec
from rollreg.steps.fields import Field, Recipe
from rollreg.support.names import abridged, require_known_fields
from rollreg.transforms.dimensions import as_dims
from rollreg.transforms.selecting import SelectDims

Key = TypeVar("Key")


def select_dims(state: State, chosen: Mapping[str, Any], fill: float | None) -> State:
    """Return the state of `Dataset.select_dims`."""
    require_known_fields(chosen, state.steps)
    transforms = {name: SelectDims(as_dims(name, dims), fill) for name, dims in chosen.items()}
    requests = [Request((name,), transform) for name, transform in transforms.items()]
    result, _ = map_fields(state, requests, None)
    for name in chosen:
        fitted, mask = result.labels[name].transforms[-1], f"{name}_present"
        if mask in chosen or twin_of(state.labels[name].role):
            continue
        if mask in state.steps and state.steps[mask].shape == (fitted.width,):
            result = result.map(mask, fitted if fill is None else replace(fitted, fill=0))
        elif fill is not None:
            result = _with_mask(result, mask, [source is not None for source in fitted.sources])
        else:
            continue
        label = Label(is_declared=True, names=result.labels[name].names)
        result = result.with_labels(result.labels.updated({mask: label}))
    return result


def _with_mask(state: State, name: str, values: Sequence[bool]) -> State:
    """Add a field that has these flags at every step."""
    if name in state.steps:
        raise UsageError(f"fill adds the field {name!r}, which exists: rename that first")
    flags = np.array(values, bool)
    if state.node is None:
        column = OneRowRepeated(ArrayColumn(flags[None]), 0, state.view.row_count)
        recipe = Recipe("constant", flags.tolist(), step=column.spec)
        return State(state.view.with_fields({name: Field(column, recipe)}))
    constant = Constant(SampleField(Spec(flags.shape, bool)), flags)
    return state.with_samples(WithConstants(state.node, {name: constant}), state.labels)


def in_one_order(parts: Mapping[Key, State], *, names_may_differ: bool) -> dict[Key, State]:
    """Put the dimensions of each part in the order of the first part that has the same names.

    Raises:
        UsageError: Two parts give a field other names, unless that may be.
    """
    seen: dict[str, dict[Key, Sequence[str]]] = {}
    result = {}
    for key, state in parts.items():
        for field, names in _names_with_twins(state).items():
            earlier = seen.setdefault(field, {})
            orders = (reordering(names, wanted) for wanted in earlier.values())
            if (order := next(filter(None, orders), None)) is None:
                if earlier and not names_may_differ:
                    raise _other_names(field, *next(iter(earlier.items())), key, names)
                earlier[key] = names
            elif order != sorted(order):
                state = _reordered(state, field, names, order)
        result[key] = state
    return result


def _names_with_twins(state: State) -> dict[str, Sequence[str]]:
    meanings = {field: state.labels.meaning(field) for field in state.steps}
    return {field: meaning.names for field, meaning in meanings.items() if meaning.names}


def _reordered(state: State, field: str, names: Sequence[str], order: Sequence[int]) -> State:
    wanted = tuple(names[position] for position in order)
    result = state.map(field, SelectDims(wanted, None, tuple(order), len(order)))
    label = replace(state.labels[field], names=state.labels[field].names and wanted)
    return result.with_labels(state.labels.updated({field: label}))


def _other_names(
    field: str, first: object, wanted: Sequence[str], second: object, names: Sequence[str]
) -> UsageError:
    own = [name for name in names if name not in wanted] or names
    others = [name for name in wanted if name not in names] or wanted
    return UsageError(
        f"the dimensions of {field!r} have other names in {first!r} ({abridged(others)}) than in "
        f"{second!r} ({abridged(own)}). Choose the same ones with select_dims, or rename them with "
        "with_meta(names=) if they mean the same"
    )
