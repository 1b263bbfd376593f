"""The nodes of a pipeline that change each step on its own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rollreg.errors import UsageError
from rollreg.kernels.rotations import WIDTHS
from rollreg.pipeline.nodes import Moment, Node, Steps
from rollreg.spec import Array, Spec, padding_value
from rollreg.transforms.base import Transform
from rollreg.transforms.dimensions import width_of
from rollreg.transforms.fusing import fuse
from rollreg.transforms.rotation import Rotation
from rollreg.transforms.selecting import SelectDims
from rollreg.transforms.values import PadTo


class Map(Node):
    """A field under transforms, which run without their randomness.

    Args:
        field: The field's name, for errors.
        transforms: What training does to each step. One that reads other fields is the only one.
        source: The field.
        *others: The fields that the transform reads.
    """

    def __init__(
        self, field: str, transforms: Sequence[Transform], source: Node, *others: Node
    ) -> None:
        self.field, self.transforms = field, tuple(transforms)
        self._specs = [source.step]  # What each transform is given, and then the result.
        for transform in transforms:
            self._specs.append(transform.spec(self._specs[-1]))
        super().__init__(self._specs[-1], source, *others)
        self._passes: dict[tuple[int, ...], list[tuple[Transform, Spec]]] = {}

    def compute(self, now: Moment) -> Steps:
        (values, is_padding), *others = (now[source] for source in self.sources)
        rows = np.arange(len(values))
        if is_padding is not None:  # A sample transform may have filled the padding on purpose.
            is_zero = values.reshape(len(values), -1) == padding_value(values.dtype)
            is_padding = is_padding & is_zero.all(1)
            rows = rows[~is_padding]
        try:
            for transform, result in self._passes_for(values.shape[1:]):
                out = np.empty((len(values), *result.fixed_shape), result.dtype)
                if len(rows):
                    transform.apply(
                        values, rows, out, rows, *(each.values[rows] for each in others)
                    )
                values = out
        except UsageError as error:
            raise type(error)(f"cannot map {self.field!r}: {error}") from error
        if is_padding is not None and is_padding.any():
            values[is_padding] = padding_value(values.dtype)
        return Steps(values, is_padding)

    def _passes_for(self, shape: tuple[int, ...]) -> list[tuple[Transform, Spec]]:
        """Return what to run on steps of this shape, each with the spec of its result."""
        if shape not in self._passes:
            step, passes = replace(self._specs[0], shape=shape), []
            for transform in fuse(without_randomness(self.transforms, step), step):
                step = transform.spec(step)
                passes.append((transform, step))
            self._passes[shape] = passes
        return self._passes[shape]

    def undo(self, values: Array, known: Array | None, now: Moment) -> Array:
        leading = values.shape[: values.ndim - len(self.step.shape)]
        steps = values.reshape(-1, *values.shape[len(leading) :])
        try:
            for transform, before in reversed(
                list(zip(self.transforms, self._specs, strict=False))
            ):
                known = _known_before(transform, known, before, steps.shape[1:])
                steps = np.asarray(transform.undo(steps, before))
        except UsageError as error:
            raise UsageError(f"cannot undo the map of {self.field!r}: {error}") from error
        return super().undo(steps.reshape((*leading, *steps.shape[1:])), known, now)


def without_randomness(transforms: Sequence[Transform], step: Spec) -> list[Transform]:
    """Return what a robot runs on such steps in place of a chain, or raise `UsageError`."""
    chain: list[Transform] = []
    for transform in transforms:
        chain += transform.without_randomness(step)
        step = transform.spec(step)
    return chain


def _known_before(
    transform: Transform, known: Array | None, before: Spec, shape: tuple[int, ...]
) -> Array | None:
    """Return which dimensions of a transform's input can be restored, or None if all can."""
    if isinstance(transform, SelectDims):
        sources = [s for n, s in enumerate(transform.sources) if known is None or known[n]]
        restored = np.array([dim in sources for dim in range(width_of(before))])
        return None if restored.all() else restored
    if known is None or shape == before.shape:
        return known
    if isinstance(transform, PadTo):
        return known[: width_of(before)]
    if isinstance(transform, Rotation):
        start = int(transform.start)
        front, back = known[:start], known[start + WIDTHS[transform.target] :]
        return np.concatenate([front, np.ones(WIDTHS[transform.source], bool), back])
    raise UsageError(f"select_dims has dropped dimensions that {transform!r} needs")


class Join(Node):
    """Several fields side by side, as `concat_fields` puts them."""

    def compute(self, now: Moment) -> Steps:
        parts = [now[source].values.astype(self.step.dtype, copy=False) for source in self.sources]
        return Steps(np.concatenate([p[:, None] if p.ndim == 1 else p for p in parts], -1))

    def undo(self, values: Array, known: Array | None, now: Moment) -> Array:
        parts, start = [], 0
        for source in self.sources:
            own = slice(start, start := start + width_of(source.step))
            is_known = np.ones(1, bool) if known is None else known[own]
            if is_known.any():
                steps = values[..., own] if source.step.shape else values[..., own.start]
                part = source.undo(steps, None if is_known.all() else is_known, now)
                parts.append(part.reshape(*values.shape[:-1], -1))
        return np.concatenate(parts, -1)
