"""Running a chain of transforms in as few passes over the data as possible."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby, takewhile
from typing import Any, cast

import numpy as np

from rollreg.kernels.stages import StageRunner
from rollreg.spec import Array, Rows, Spec
from rollreg.transforms.base import Transform
from rollreg.transforms.color import ColorJitter, require_unit_range
from rollreg.transforms.geometry import RandomCropping
from rollreg.transforms.options import is_built_in
from rollreg.transforms.reshape import Reshape
from rollreg.transforms.resizing import RandomResizedCrop, Resize
from rollreg.transforms.staged import StagedTransform, has_channels_first, keys_among

_MOST_SHAPES_KEPT = 64


def fuse(chain: Sequence[Transform], step: Spec | None = None) -> list[Transform]:
    """Return passes that compute what the chain does, with the same values.

    Args:
        chain: Transforms, or passes that this function returned. None reads other fields.
        step: What the chain is given. Blocks of data are plain arrays, so only this can tell the
            passes that a field has its channels first. Without it, they go by the shape.

    Raises:
        UsageError: The chain does not fit `step`.
    """
    members = [m for t in chain for m in (t.members if isinstance(t, FusedPass) else [t])]
    passes: list[Transform] = []
    for is_staged, group in groupby(members, _can_fuse):
        run = list(group)
        if is_staged:
            run = [FusedPass(cast("list[StagedTransform]", run), step)]
        for each in run:
            step = step and each.spec(step)
        passes += run
    return passes


def costs_about_a_copy(transform: Transform) -> bool:
    """Return whether running it again for a repeated step is as quick as copying its result."""
    if isinstance(transform, FusedPass):
        return all(map(costs_about_a_copy, transform.members))
    slow = isinstance(transform, Resize | RandomResizedCrop | ColorJitter)
    return isinstance(transform, Reshape) or (_can_fuse(transform) and not slow)


def key_labels(transform: Transform, draws_before: int) -> Rows:
    """Return the labels by which a transform's keys are derived from a sample's key.

    A key's label is its place among the field's keys, unless it belongs to a shared crop. So it
    does not depend on how a chain is fused or divided. Saved loader states rely on this.

    Args:
        transform: A transform, or a pass that `fuse` returned.
        draws_before: How many keys the field's earlier transforms take.
    """
    labels: list[int] = []
    for member in transform.members if isinstance(transform, FusedPass) else [transform]:
        first = draws_before + len(labels)
        if isinstance(member, RandomCropping) and member.label is not None:
            labels.append(member.label)
        else:
            labels += range(first, first + member.key_count)
    return np.array(labels, np.int64)


def _can_fuse(transform: Transform) -> bool:
    """Return whether it is a built-in kernel, and not a subclass that computes something else."""
    if not isinstance(transform, StagedTransform):
        return False
    subclasses = takewhile(lambda kind: not is_built_in(kind), type(transform).__mro__)
    return not any({"apply", "spec"} & vars(kind).keys() for kind in subclasses)


class FusedPass(Transform):
    """Transforms that take a few steps at a time through all their kernels.

    Attributes:
        members: The transforms, in order.
        step: What the first is given, if that is known.
    """

    def __init__(self, members: Sequence[StagedTransform], step: Spec | None) -> None:
        self.members, self.step = tuple(members), step
        self._key_count = sum(member.key_count for member in members)
        require_unit_range(self.members)
        self._runners: dict[tuple[tuple[int, ...], np.dtype[Any]], StageRunner] = {}

    @property
    def key_count(self) -> int:
        """Return the number of random members."""
        return self._key_count

    def spec(self, step: Spec) -> Spec:
        """Describe the result of the last member, or raise `UsageError` if one does not fit."""
        for member, channels_first in zip(self.members, self._layouts(step), strict=True):
            step = member._spec(step, channels_first)
        return step

    def apply(self, data: Array, take: Rows, out: Array, put: Rows, *others: Array) -> None:
        """Compute `out[put[i]]` from `data[take[i]]`."""
        self._runner(data)(data, take, out, put, keys_among(others, len(take), self._key_count))

    def _layouts(self, given: Spec) -> list[bool]:
        """Return whether each member gets its channels first, which holds for every episode."""
        step, layouts = self.step or given, []
        for member in self.members:
            layouts.append(has_channels_first(step))
            step = member._spec(step, layouts[-1])
        return layouts

    def _runner(self, data: Array) -> StageRunner:
        """Return the kernels for such data. They are prepared when its shape is first met."""
        shape, dtype = data.shape[1:], data.dtype
        if (runner := self._runners.get((shape, dtype))) is None:
            step, stages = Spec(shape, dtype), []
            for member, channels_first in zip(self.members, self._layouts(step), strict=True):
                result = member._spec(step, channels_first)
                stages.append(member._stage(step, channels_first))
                step = result
            if len(self._runners) >= _MOST_SHAPES_KEPT:
                self._runners.clear()
            runner = self._runners[shape, dtype] = StageRunner(shape, stages)
        return runner

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.members, self.step)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FusedPass) and self.__reduce__() == other.__reduce__()

    def __hash__(self) -> int:
        return hash(self.members)

    def __repr__(self) -> str:
        return ", ".join(map(repr, self.members))
