"""The nodes of a pipeline that repeat what `map_samples` did."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from rollreg.errors import UsageError
from rollreg.pipeline.nodes import AtOffsets, Later, Moment, Node, Steps, in_order
from rollreg.spec import Array, Spec, as_steps, padding_value
from rollreg.transforms.anchored import AnchoredTransform
from rollreg.transforms.samples import SampleTransform, Window


class Written(Node):
    """One field of the result of a `SampleTransform`, or of a plain function of batches.

    Args:
        function: What gives the field. It is not random.
        field: The field's name in its result.
        reads: The fields that it is given.
        result: The field's description.
        fitted_to: What the transform was fitted to, which is empty for a plain function.
        replaces: The node that had the field's name before, if any.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        field: str,
        reads: Mapping[str, Node],
        result: Window,
        fitted_to: Mapping[str, Window],
        replaces: Node | None,
    ) -> None:
        super().__init__(result.step, *reads.values())
        self.function, self.field, self.reads = function, field, dict(reads)
        self.fitted_to, self.replaces = dict(fitted_to), replaces
        self.offsets = tuple(offset or 0 for offset in result.offsets or ()) or None
        self.pad = "zero" if result.pad == "zero" else "edge"
        if replaces is not None:
            self.sources = (*self.sources, replaces)
        if isinstance(function, AnchoredTransform):
            anchor = reads[function.to]
            self.needs_later = reads[field].needs_later or not _has_anchor(anchor)
        self.needs_later |= max(self.offsets or [0]) > 0

    def compute(self, now: Moment) -> Steps:
        try:
            values = as_steps(self.function(_batch(self.reads, now))[self.field])
        except KeyError as error:
            raise UsageError(
                f"{self.function!r} uses the field {error}, which a live step does not give: make "
                "it a SampleTransform, which says what it reads"
            ) from error
        values = values if self.offsets is None else values[0]
        if not self.step.admits(values.shape[1:]) or values.dtype != self.step.dtype:
            found = Spec(values.shape[1:], values.dtype)
            raise UsageError(f"{self.field!r} was {self.step} in training, but is {found}")
        if self.replaces is None or self.replaces.offsets != self.offsets:
            return Steps(values)
        is_padding = now[self.replaces].is_padding
        if is_padding is not None and isinstance(self.function, SampleTransform):
            values = values.copy()
            values[is_padding] = padding_value(values.dtype)
        return Steps(values, is_padding)

    def undo(self, values: Array, known: Array | None, now: Moment) -> Array:
        if not isinstance(self.function, SampleTransform) or self.replaces is None:
            raise UsageError(
                f"cannot undo {self.function!r}: that takes a SampleTransform that replaces "
                f"{self.field!r} and has a method undo"
            )
        own, before = _sample_shape(self), _sample_shape(self.replaces)
        leading = values.shape[: max(0, values.ndim - len(own))]
        if values.shape == (*leading, *own):
            samples = values.reshape(-1, *own)
        elif isinstance(self.function, AnchoredTransform):  # A part of the chunk, or one step.
            leading, before = (), values.shape
            samples = values.reshape(1, -1, *self.step.fixed_shape)
        else:
            raise UsageError(f"{self.function!r} can undo only a whole {self.field!r}, of {own}")
        batch = {
            name: np.repeat(array, len(samples), 0)
            for name, array in _batch(self._observed(), now).items()
        }
        restored = np.asarray(self.function.undo(self.field, samples, batch))
        if restored.size != math.prod((*leading, *before)):
            raise UsageError(f"{self.function!r} undid {self.field!r} into {restored.shape}")
        return self.replaces.undo(restored.reshape((*leading, *before)), known, now)

    def anchors(self) -> Iterator[Node]:
        if isinstance(self.function, SampleTransform) and self.replaces is not None:
            yield from self._observed().values()
            yield from self.replaces.anchors()

    def _observed(self) -> dict[str, Node]:
        """Return those of the fields that it reads which a live step gives, for undoing it."""
        if isinstance(self.function, AnchoredTransform):
            return {self.function.to: self.reads[self.function.to]}
        others = {name: node for name, node in self.reads.items() if name != self.field}
        return {name: node for name, node in others.items() if not node.needs_later}


def _has_anchor(node: Node) -> bool:
    """Return whether a field's step at offset 0 is known, even if its later steps are not."""
    return not any(
        isinstance(part, Later)
        or (isinstance(part, AtOffsets) and part.chosen.min() > 0)
        or (isinstance(part, Written) and part.needs_later and not _is_anchored(part))
        for part in in_order([node])
    )


def _is_anchored(node: Written) -> bool:
    return isinstance(node.function, AnchoredTransform)


def _sample_shape(node: Node) -> tuple[int, ...]:
    window = () if node.offsets is None else (len(node.offsets),)
    return (*window, *node.step.fixed_shape)


def _batch(fields: Mapping[str, Node], now: Moment) -> dict[str, Array]:
    """Return a batch of one sample. A function may change its arrays, so they are copies."""
    return {
        name: np.array(now[node].values if node.offsets is None else now[node].values[None])
        for name, node in fields.items()
    }
