"""What the transforms share that express a field relative to another at the sample's anchor."""

from __future__ import annotations

import copy
import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rollreg.errors import UsageError
from rollreg.roles.vocabulary import ACTIONS, Meaning
from rollreg.spec import Array, Spec
from rollreg.support.names import abridged, require_field_name
from rollreg.transforms.dimensions import Names, is_padding
from rollreg.transforms.samples import SampleTransform, Window


class Layout(NamedTuple):
    """How the two fields lie in a sample.

    Attributes:
        step_axes: How many axes one step has.
        history: How many steps the reference's window has, or None if it has no window.
        anchor: Where offset 0 is in that window.
        widths: The last axis of the field's step, and of the reference's. A scalar has none.
        plan: Which dimensions to combine, as the subclass's `_plan` gave it.
    """

    step_axes: int
    history: int | None
    anchor: int
    widths: tuple[tuple[int, ...], tuple[int, ...]]
    plan: Any


class AnchoredTransform(SampleTransform):
    """Rewrites every step of `field`, given the field `to` at the anchor.

    The user's own object remembers the layout of each dataset that it is fitted to, so that its
    `inverse` pairs the dimensions, and finds the anchor, as training did.
    """

    def __init__(self, field: str, to: str) -> None:
        require_field_name(field)
        require_field_name(to)
        self.field, self.to = field, to
        self.reads, self.writes = tuple(dict.fromkeys([field, to])), (field,)
        self._layouts: set[Layout] = set()

    @abstractmethod
    def _plan(self, field: Window, to: Window) -> Any:
        """Return a hashable plan of which dimensions to combine, or raise `UsageError`."""

    @abstractmethod
    def _compute(self, values: Array, anchors: Array, plan: Any, *, undo: bool) -> Array:
        """Rewrite values (samples, steps, width), given anchors (samples, width of `to`)."""

    def fitted_to(self, fields: Mapping[str, Window]) -> AnchoredTransform:
        """Return the transform for samples with these fields, or raise `UsageError`."""
        field, to = fields[self.field], fields[self.to]
        layout = self._layout(field, to)
        self._layouts.add(layout)
        result = copy.copy(self)
        result._layouts = {layout}
        return result

    def meaning(self, field: str, before: Meaning) -> Meaning:
        """Return what the result means: the names stay, but an action can no longer be held."""
        return before._replace(role="action") if before.role in ACTIONS else before

    def __call__(self, batch: Mapping[str, Array]) -> dict[str, Array]:
        """Return `{field: relative values}` for a batch, whose arrays are (samples, ...)."""
        values, reference = np.asarray(batch[self.field]), np.asarray(batch[self.to])
        if len(self._layouts) == 1:
            (layout,) = self._layouts
            if layout.history and reference.ndim == layout.step_axes + 2:
                reference = reference[:, layout.anchor]
                return {self.field: self._run(values, reference, layout, undo=False)}
        return {self.field: self._on_any_shapes(values, reference, undo=False)}

    def inverse(self, values: ArrayLike, reference: ArrayLike) -> Array:
        """Turn relative values, such as a policy's output, back into absolute ones.

        Once `map_samples` has been given this transform, it pairs dimensions as it did there. In
        another process, use `StageRunner.act`, which knows their names too.

        Args:
            values: (..., steps, width), or without the axis of steps.
            reference: The field `to` at the anchor, (..., width), with the same leading axes. After
                `map_samples`, it may also be that field's whole window, as a sample has it.

        Raises:
            UsageError: The shapes do not fit each other, or do not show which step is the anchor.
        """
        return self._on_any_shapes(np.asarray(values), np.asarray(reference), undo=True)

    def undo(self, field: str, values: Array, batch: Mapping[str, Array]) -> Array:
        """Turn relative values back, given the batch that `__call__` would get."""
        (layout,) = self._layouts
        reference = batch[self.to][:, layout.anchor] if layout.history else batch[self.to]
        return self._run(values, reference, layout, undo=True)

    def _on_any_shapes(self, values: Array, reference: Array, *, undo: bool) -> Array:
        """Run on a user's arrays, which have to give one result in every layout that was met."""
        layouts = list(self._layouts) or [self._assumed_layout(values, reference, undo)]
        anchors = [_at_anchor(values, reference, layout) for layout in layouts]
        if len({(layout.widths, layout.plan) for layout in layouts}) > 1 or any(
            not np.array_equal(anchor, anchors[0]) for anchor in anchors[1:]
        ):
            raise UsageError(
                f"{self!r} was given to datasets whose dimensions or windows differ: make one for "
                "each, or use Dataset.pipeline(part).act"
            )
        return self._run(values, anchors[0], layouts[0], undo=undo)

    def _assumed_layout(self, values: Array, reference: Array, undo: bool) -> Layout:
        """Return the layout of arrays about which no dataset has told: vectors without names."""
        if undo and values.ndim == reference.ndim > 1 and reference.shape[-2] > 1:
            raise UsageError(
                f"a reference of shape {reference.shape} for values of shape {values.shape} may "
                f"be a history of {self.to!r}: pass only its anchor step. If each row is a sample "
                "of its own, give the values an axis of steps, as in values[:, None]"
            )
        axes = slice(-1, None) if reference.ndim else slice(0)
        field, to = (Window(Spec(a.shape[axes], a.dtype)) for a in (values, reference))
        return self._layout(field, to)

    def _layout(self, field: Window, to: Window) -> Layout:
        if to.offsets is not None and 0 not in to.offsets:
            raise self._refusal(f"the window of {self.to!r} lacks the anchor, or it moves")
        step, reference = field.step, to.step
        is_alike = (
            len(step.shape) == len(reference.shape) and step.shape[:-1] == reference.shape[:-1]
        )
        if not is_alike or "text" in (step.kind, reference.kind) or step.varies or reference.varies:
            raise self._refusal(f"they need numbers of one shape, not {step} and {reference}")
        try:
            plan = self._plan(field, to)
        except UsageError as error:
            raise self._refusal(str(error)) from error
        history, anchor = (len(to.offsets), to.offsets.index(0)) if to.offsets else (None, 0)
        widths = step.fixed_shape[-1:], reference.fixed_shape[-1:]
        return Layout(len(step.shape), history, anchor, widths, plan)

    def _run(self, values: Array, anchors: Array, layout: Layout, *, undo: bool) -> Array:
        """Rewrite values, each of which has the anchor whose leading axes are its own first."""
        widths, axes = layout.widths, layout.step_axes
        leading, step = anchors.shape[: anchors.ndim - axes], anchors.shape[anchors.ndim - axes :]
        between = values.shape[len(leading) : values.ndim - axes]
        expected = (*leading, *between, *step[:-1], *widths[0])
        if values.shape != expected or step[-1:] != widths[1] or (leading and len(between) > 1):
            raise UsageError(
                f"values of shape {values.shape} do not fit a reference of shape {anchors.shape}"
            )
        samples, steps, lines = (math.prod(part) for part in (leading, between, step[:-1]))
        width, other_width = ((*each, 1)[0] for each in widths)
        # Where a step has several lines, each line has an anchor of its own.
        by_line = values.reshape(samples, steps, lines, width).swapaxes(1, 2)
        result = self._compute(
            by_line.reshape(samples * lines, steps, width),
            anchors.reshape(samples * lines, other_width),
            layout.plan,
            undo=undo,
        )
        return result.reshape(by_line.shape).swapaxes(1, 2).reshape(values.shape)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.options() == other.options()

    def __hash__(self) -> int:
        return hash((self.field, self.to))

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in self.options().items())
        return f"{type(self).__name__}({options})"

    def _refusal(self, reason: str) -> UsageError:
        return UsageError(f"cannot make {self.field!r} relative to {self.to!r}: {reason}")


def _at_anchor(values: Array, reference: Array, layout: Layout) -> Array:
    """Return the reference at the anchor, if it is the whole window that a sample has."""
    axis = reference.ndim - layout.step_axes - 1
    is_window = (
        axis >= 0 and reference.ndim >= values.ndim and reference.shape[axis] == layout.history
    )
    return reference.take(layout.anchor, axis) if is_window else reference


def partners_by_name(
    dims: Sequence[int], names: Names, others: Names, remedy: str
) -> dict[int, int] | None:
    """Return where `others` has each dimension's name, or None to pair them by position.

    Raises:
        UsageError: It has only some of the names, or one of them repeats.
    """
    if names is None or others is None or names == others:
        return None
    wanted = {dim: names[dim] for dim in dims if not is_padding(names[dim])}
    missing = [name for name in wanted.values() if name not in others]
    if wanted and len(missing) == len(wanted):
        return None
    if missing:
        raise UsageError(
            f"the reference has some of the names, but not {abridged(missing)}: {remedy}, or set "
            "the names with with_meta(names=)"
        )
    if repeated := [n for n in wanted.values() if names.count(n) > 1 or others.count(n) > 1]:
        raise UsageError(
            f"several dimensions are named {repeated[0]!r}: set the names with with_meta(names=)"
        )
    return {dim: others.index(name) for dim, name in wanted.items()}
