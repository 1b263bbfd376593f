"""Selecting, renaming and transforming the fields of any samples.

A node that can do one of these while it reads does so itself. For every other node, the classes
here do it to the finished batch.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from rollreg.columns.chains import Chain
from rollreg.columns.context import ReadContext
from rollreg.columns.sinks import Block, Buffer
from rollreg.errors import UsageError
from rollreg.samples.base import Cost, Samples, Wrapping
from rollreg.spec import Array, Batch, Rows, padding_value
from rollreg.steps.reading import Destination
from rollreg.steps.view import StepView
from rollreg.support.names import require_known_fields
from rollreg.support.randomness import derive_keys
from rollreg.transforms.base import Transform
from rollreg.transforms.fusing import costs_about_a_copy


def project(samples: Samples, sources: Mapping[str, str]) -> Samples:
    """Return samples with the field `sources[name]` under each name, and with no others."""
    require_known_fields(sources.values(), samples.fields)
    if list(sources.items()) == [(name, name) for name in samples.fields]:
        return samples
    done = samples.project(sources)
    return Projected(samples, sources) if done is None else done


def select(samples: Samples, names: list[str]) -> Samples:
    """Return samples with only these fields, in this order."""
    require_known_fields(names, samples.fields)
    return project(samples, {name: name for name in names})


def map_steps(
    samples: Samples, name: str, transform: Transform, drawn_by: str | None = None
) -> Samples:
    """Return samples in which each step of a field goes through a transform."""
    require_known_fields([name, *transform.reads], samples.fields)
    done = samples.map_steps(name, transform, drawn_by)
    return MappedSteps(samples, name, (transform,), drawn_by) if done is None else done


def zero_padded_steps(
    samples: Samples, name: str, indices: Rows, context: ReadContext
) -> Array | None:
    """Return true where a field's steps are zero padding, or None if none is."""
    real = samples.real_steps(name, indices, context, zeros_only=True)
    return None if real is None or real.all() else ~real


def without_fields(view: StepView | None, names: set[str]) -> StepView | None:
    """Return a view that lacks these fields, or None for None."""
    return view and view.project({name: name for name in view.fields if name not in names})


class Projected(Wrapping):
    """Some fields of a parent's batches, perhaps under new names."""

    def __init__(self, parent: Samples, sources: Mapping[str, str]) -> None:
        super().__init__(parent, {name: parent.fields[source] for name, source in sources.items()})
        self.sources = sources

    def read(self, indices: Rows, context: ReadContext) -> Batch:
        batch = self.parent.read(indices, context)
        return {name: batch[source] for name, source in self.sources.items()}

    def read_into(self, indices: Rows, context: ReadContext, into: Destination) -> Batch:
        arrays = {self.sources[name]: array for name, array in into.arrays.items()}
        rest = self.parent.read_into(indices, context, Destination(arrays, into.places))
        return {name: rest[source] for name, source in self.sources.items() if source in rest}

    def real_steps(
        self, name: str, indices: Rows, context: ReadContext, zeros_only: bool = False
    ) -> Array | None:
        return self.parent.real_steps(self.sources[name], indices, context, zeros_only)

    def episode_view(self) -> StepView | None:
        view = self.parent.episode_view()
        return view and view.project({n: s for n, s in self.sources.items() if s in view.fields})

    def project(self, sources: Mapping[str, str]) -> Samples:
        return project(self.parent, {name: self.sources[s] for name, s in sources.items()})

    def map_steps(self, name: str, transform: Transform, drawn_by: str | None) -> Samples | None:
        if any(self.sources[other] != other for other in transform.reads):
            return None
        leader = drawn_by and self.sources[drawn_by]
        return Projected(
            map_steps(self.parent, self.sources[name], transform, leader), self.sources
        )


class MappedSteps(Wrapping):
    """A parent's batches, with a chain of transforms applied to each step of one field."""

    def __init__(
        self, parent: Samples, name: str, stages: tuple[Transform, ...], drawn_by: str | None
    ) -> None:
        field, self._drawn_by = parent.fields[name], drawn_by
        self.name, self.stages, self._others = name, stages, stages[0].reads
        self._chain = Chain(name, field.step, stages, field.draws)
        for other in self._others:
            if parent.fields[other].offsets != field.offsets:
                raise UsageError(f"cannot map {name!r}: {other!r} needs the same window as it has")
        field = replace(
            field,
            step=self._chain.result,
            draws=field.draws + sum(stage.key_count for stage in stages),
        )
        super().__init__(parent, {**parent.fields, name: field})

    def read(self, indices: Rows, context: ReadContext) -> Batch:
        return self._transformed(self.parent.read(indices, context), indices, context)

    def read_into(self, indices: Rows, context: ReadContext, into: Destination) -> Batch:
        needed = {self.name, *self._others}
        arrays = {name: array for name, array in into.arrays.items() if name not in needed}
        batch = self.parent.read_into(indices, context, Destination(arrays, into.places))
        return self._transformed(batch, indices, context)

    def _transformed(self, batch: Batch, indices: Rows, context: ReadContext) -> Batch:
        field = self.fields[self.name]
        lead = (len(indices),) if field.offsets is None else (len(indices), len(field.offsets))
        count, keys = math.prod(lead), None
        steps, *others = (
            batch[name].reshape(count, *batch[name].shape[len(lead) :])
            for name in (self.name, *self._others)
        )
        if any(stage.key_count for stage in self.stages):
            keys = derive_keys(context.sample_keys(len(indices)), self._drawn_by or self.name)
            keys = keys.repeat(len(field.offsets or [0]))
        is_padding = self._zero_padding(steps, indices, context)
        result = field.step
        # Where the shape varies, it may take a step of padding to learn the result's.
        rows = np.arange(count) if result.varies else np.flatnonzero(~is_padding)
        shape = (count, *result.fixed_shape)
        out = None if result.varies else context.allocate(shape, result.dtype)
        buffer = Buffer(result, len(rows), out, None if result.varies else rows, context.threads())
        if len(rows):
            sink = self._chain.leading_to(
                buffer,
                None if keys is None else keys[rows],
                lambda put: [other[rows[put]] for other in others],
            )
            sink(Block(steps, rows, np.arange(len(rows))), None)
        values = buffer.result()
        values[is_padding] = padding_value(values.dtype)
        return batch | {self.name: values.reshape(*lead, *values.shape[1:])}

    def _zero_padding(self, steps: Array, indices: Rows, context: ReadContext) -> Array:
        """Return whether each step is zero padding, which no transform gets to see."""
        padding = zero_padded_steps(self.parent, self.name, indices, context)
        if padding is None:
            return np.zeros(len(steps), bool)
        # A function of the batch may have moved steps, or filled the padding on purpose.
        padding = padding.reshape(-1)
        given = steps[padding]
        padding[padding] = (given == padding_value(given.dtype)).all(tuple(range(1, given.ndim)))
        return padding

    def cost(self) -> Cost:
        cost = self.parent.cost()
        cheap = all(map(costs_about_a_copy, self.stages))
        size = cost.bytes + self.fields[self.name].spec.nbytes
        return cost._replace(bytes=size, only_copies=cost.only_copies and cheap)

    def episode_view(self) -> StepView | None:
        return without_fields(self.parent.episode_view(), {self.name})

    def project(self, sources: Mapping[str, str]) -> Samples:
        if self.name not in sources.values():
            return project(self.parent, sources)
        needed = select(self.parent, list(dict.fromkeys([*sources.values(), *self._others])))
        return Projected(MappedSteps(needed, self.name, self.stages, self._drawn_by), sources)

    def map_steps(self, name: str, transform: Transform, drawn_by: str | None) -> Samples | None:
        if name == self.name and not self._others and not transform.reads:
            return MappedSteps(
                self.parent, name, (*self.stages, transform), drawn_by or self._drawn_by
            )
        if self.name in (name, *transform.reads) or name in self._others:
            return None
        parent = map_steps(self.parent, name, transform, drawn_by)
        return MappedSteps(parent, self.name, self.stages, self._drawn_by)
