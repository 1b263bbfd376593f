"""Samples that hold several steps around their anchor."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from rollreg.columns.arrays import ArrayColumn
from rollreg.columns.base import Column
from rollreg.columns.rearranged import OneRowRepeated
from rollreg.errors import UsageError
from rollreg.roles.labels import Label
from rollreg.roles.vocabulary import is_exclusive
from rollreg.samples.anchored import AnchoredSamples, Anchors, Chosen, Located, Selector
from rollreg.samples.base import Pad
from rollreg.samples.goals import DistanceToGoal, Future, Goal, Last
from rollreg.steps.fields import Field
from rollreg.steps.view import StepView
from rollreg.support.names import require_field_name, require_known_fields, unknown_name
from rollreg.support.values import whole_number

Steps: TypeAlias = Iterable[int] | int | Future | Last
Offsets: TypeAlias = Steps | tuple[str, Steps]

_PADS = ("drop", "edge", "zero")
_MAX_OFFSET = 1 << 40


class AtOffsets(Selector):
    """Chooses the steps at fixed offsets from the anchor. A bare number gives no window axis."""

    def __init__(self, offsets: Sequence[int] | int, pad: Pad) -> None:
        self.array, self.pad = np.asarray(offsets, np.int64), pad
        self.offsets = tuple(self.array.tolist()) if self.array.ndim else None

    def choose(self, at: Located) -> Chosen:
        rows, steps, remaining = at.rows, at.steps, at.remaining
        if self.array.ndim:
            rows, steps, remaining = rows[:, None], steps[:, None], remaining[:, None]
        if self.pad == "drop":
            return Chosen(rows + self.array)
        within = np.minimum(np.maximum(self.array, -steps), remaining)
        return Chosen(rows + within, within == self.array)

    def describe(self) -> object:
        return None if self.array.ndim else int(self.array)


class IsReal(AtOffsets):
    """Looks up, in a column of only False and True, whether each step lies within the episode."""

    rows_are_steps = False

    def choose(self, at: Located) -> Chosen:
        real = super().choose(at).real
        assert real is not None
        return Chosen(real.astype(np.int64), real)

    def by_step(self, column: Column, view: StepView) -> Column:
        return OneRowRepeated(column, 1, view.row_count)  # Every step of an episode is real.


def windows(
    view: StepView,
    requests: Mapping[str, Offsets],
    stride: int,
    pad: Pad,
    overhang: Sequence[int] | None,
) -> AnchoredSamples:
    """Return the samples of `Dataset.windows`."""
    if pad not in _PADS:
        raise unknown_name("pad", pad, _PADS)
    fields: dict[str, Field] = {}
    labels: dict[str, Label] = {}
    selectors: dict[str, Selector] = {}
    added: dict[str, tuple[Field, Selector]] = {}
    for name, request in requests.items():
        require_field_name(name)
        source, selector = _parse(name, request, pad)
        require_known_fields([source], view.fields)
        if source != name and name in view.fields:
            raise UsageError(f"cannot window {source!r} as {name!r}: that field exists")
        fields[name], selectors[name] = view.fields[source], selector
        if source != name:  # A goal or a next step is no second reward, say.
            label, role = view.labels[source], view.labels.meaning(source).role
            role = None if role and is_exclusive(role) else role
            labels[name] = Label(role, True, label.names, transforms=label.transforms)
        added |= _companion(name, selector, view)
    if clashes := sorted(added.keys() & {*view.fields, *fields}):
        cause = "padding" if clashes[0].endswith("_valid") else "a goal"
        raise UsageError(f"{cause} adds the field {clashes[0]!r}, which exists: rename that first")
    anchors = Anchors(
        *_margins(selectors.values(), pad, overhang), whole_number("stride", stride, 1)
    )
    for name, (field, selector) in added.items():
        fields[name], selectors[name], labels[name] = field, selector, Label(is_declared=True)
    view = replace(view, labels=view.labels.updated(labels))
    return AnchoredSamples(view.with_fields(fields), anchors, selectors)


def _companion(name: str, selector: Selector, view: StepView) -> dict[str, tuple[Field, Selector]]:
    """Return the field that says which steps of a window are real, or how far away a goal is."""
    if isinstance(selector, Goal):
        distances = ArrayColumn(np.arange(view.table.lengths.max(initial=1)))
        return {f"{name}_offset": (Field(distances), DistanceToGoal(selector))}
    if isinstance(selector, AtOffsets) and selector.pad != "drop":
        truth = ArrayColumn([False, True])
        return {f"{name}_valid": (Field(truth), IsReal(selector.array.tolist(), "zero"))}
    return {}


def _margins(selectors: Iterable[Selector], pad: Pad, overhang: Any) -> tuple[int, int]:
    """Return how many steps at the start and at the end of an episode are no anchors."""
    if overhang is None and pad != "drop":
        return 0, 0
    if overhang is not None and pad == "drop":
        raise UsageError('overhang needs padding: pass pad="edge" or pad="zero" too')
    if overhang is not None and np.shape(overhang) != (2,):
        raise UsageError(f"overhang is (steps before, steps after), not {overhang!r}")
    before, after = (0, 0) if overhang is None else (whole_number("overhang", n) for n in overhang)
    arrays = [selector.array for selector in selectors if isinstance(selector, AtOffsets)]
    lowest = min((int(offsets.min()) for offsets in arrays), default=0)
    highest = max((int(offsets.max()) for offsets in arrays), default=0)
    return max(0, -lowest - before), max(0, highest - after)


def _parse(name: str, request: Any, pad: Pad) -> tuple[str, Selector]:
    """Return the field that a request takes its steps from, and what chooses those steps."""
    is_pair = isinstance(request, tuple | list) and len(request) == 2
    source, given = request if is_pair and isinstance(request[0], str) else (name, request)
    if isinstance(given, Future | Last):
        return source, Goal(given)
    is_bare = isinstance(given, Integral)
    offsets = np.array(given if is_bare else list(given) if isinstance(given, Iterable) else [])
    valid = offsets.ndim == (0 if is_bare else 1) and offsets.size and offsets.dtype.kind in "iu"
    if not valid or max(-int(offsets.min()), int(offsets.max())) > _MAX_OFFSET:
        raise UsageError(
            f"the offsets of {name!r} must be whole numbers, such as range(4), [1] or 1, or else "
            f"rr.Future() or rr.Last(), not {given!r}"
        )
    return source, AtOffsets(offsets.tolist(), pad)
