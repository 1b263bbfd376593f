"""Applying the transforms of `Dataset.map`, which next observations inherit from their twins."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from rollreg.columns.sinks import misfit
from rollreg.dataset.crops import shared_crop
from rollreg.dataset.state import State
from rollreg.errors import UsageError
from rollreg.roles.vocabulary import twin_of
from rollreg.steps.instructions import with_copies_replaced
from rollreg.transforms.base import Transform
from rollreg.transforms.fitting import fit, with_label


class Request(NamedTuple):
    """One transform for some fields, which share its random draws."""

    fields: tuple[str, ...]
    transform: Transform


class History(NamedTuple):
    """Consecutive calls of `map` from which next observations have inherited transforms.

    They are applied again, without that, if a later call gives such a twin transforms of its own.

    Attributes:
        start: The state before the first call.
        calls: The requests of each.
    """

    start: State
    calls: tuple[Sequence[Request], ...] = ()


def map_fields(
    state: State, requests: Sequence[Request], history: History | None
) -> tuple[State, History | None]:
    """Return the state after one call of `map`, and the history that the next call may need."""
    history = history or History(state)
    if replaced := _twins_with_other_transforms(state, requests):
        if stuck := [twin for twin in replaced if history.start.labels[twin].inherited]:
            raise UsageError(
                f"{stuck[0]!r} has already inherited its observation's transforms. To give it "
                "others in their place, map both fields in one call"
            )
        state = history.start
        for call in history.calls:
            state = _apply_call(state, call, not_inheriting=replaced)
        history = History(state)
    result = _apply_call(state, requests)
    has_heirs = any(label.inherited for label in result.labels.by_field.values())
    return result, History(history.start, (*history.calls, requests)) if has_heirs else None


def _twins_with_other_transforms(state: State, requests: Sequence[Request]) -> list[str]:
    """Return the next observations that are mapped alone, and not as they were by inheritance."""
    named = [name for request in requests for name in request.fields]
    return [
        name
        for request in requests
        for name in request.fields
        if (inherited := state.labels[name].inherited)
        and twin_of(state.labels[name].role) not in named
        and request.transform not in inherited
    ]


def _apply_call(
    state: State, requests: Sequence[Request], not_inheriting: Collection[str] = ()
) -> State:
    before, labels = state, state.labels
    named = {name for request in requests for name in request.fields}
    heirs = {}
    for name in named:
        twin = labels.roles.next_of(name)
        if twin is None:
            continue
        state = _relabelled(state, twin, names=labels.meaning(twin).names)
        went_first = len(labels[twin].transforms) > len(labels[name].transforms)
        if twin in named:
            state = _relabelled(state, twin, inherited=(), inherited_as_stored=())
        elif not went_first and twin not in not_inheriting:
            heirs[name] = twin
    for request in requests:
        for name in request.fields:
            inherited = list(state.labels[name].inherited)
            as_stored = list(state.labels[name].inherited_as_stored)
            if request.transform in inherited:
                inherited.remove(request.transform)
                state = _relabelled(state, name, inherited=tuple(inherited))
            elif request.transform in as_stored:
                as_stored.remove(request.transform)
                state = _relabelled(state, name, inherited_as_stored=tuple(as_stored))
            else:
                state = _apply(state, name, request)
        twins = tuple(heirs[name] for name in request.fields if name in heirs)
        for twin in twins:
            state = _apply(state, twin, Request(twins, request.transform))
            earlier = state.labels[twin].inherited
            state = _relabelled(state, twin, inherited=(*earlier, request.transform))
    if state.node is None and not any(request.transform.key_count for request in requests):
        return State(with_copies_replaced(before.view, state.view))
    return state


def _relabelled(state: State, name: str, **changes: Any) -> State:
    return state.with_labels(state.labels.updated({name: replace(state.labels[name], **changes)}))


def _apply(state: State, name: str, request: Request) -> State:
    labels, label = state.labels, state.labels[name]
    try:
        fitted, meaning = fit(request.transform, state.steps[name], labels.meaning(name))
    except UsageError as error:
        raise misfit(name, error) from error
    leader = request.fields[0]
    if crop := shared_crop(state, name, fitted, request.fields):
        label, leader = replace(label, crops=(*label.crops, crop)), crop.drawn_by
        fitted = with_label(fitted, crop.label)
    label = replace(label, transforms=(*label.transforms, fitted))
    result = state.map(name, fitted, leader if leader != name and fitted.key_count else None)
    return result.with_labels(
        labels.updated({name: label}).after(name, meaning, result.steps[name])
    )
