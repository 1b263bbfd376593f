"""Samples with some extra fields that have the same value in every sample."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rollreg.columns.chains import Chain
from rollreg.columns.context import ReadContext
from rollreg.samples.base import SampleField, Samples, Wrapping
from rollreg.samples.operations import map_steps, project
from rollreg.spec import Array, Batch, Rows, padding_value
from rollreg.steps.reading import Destination
from rollreg.transforms.base import Transform


class Constant(NamedTuple):
    """A field that has one value throughout. A value of None means that it is only padding."""

    field: SampleField
    value: object = None


class WithConstants(Wrapping):
    """A parent's samples with constant fields added. They come after the parent's own."""

    def __init__(self, parent: Samples, constants: Mapping[str, Constant]) -> None:
        added = {name: constant.field for name, constant in constants.items()}
        super().__init__(parent, {**parent.fields, **added})
        self.constants = constants

    def read(self, indices: Rows, context: ReadContext) -> Batch:
        return self.read_into(indices, context, Destination({}, indices))

    def read_into(self, indices: Rows, context: ReadContext, into: Destination) -> Batch:
        theirs = {name: array for name, array in into.arrays.items() if name not in self.constants}
        batch = self.parent.read_into(indices, context, Destination(theirs, into.places))
        for name, (field, given) in self.constants.items():
            spec = field.spec
            value = padding_value(spec.dtype) if given is None else given
            if name in into.arrays:
                into.arrays[name][into.places] = value
            else:
                batch[name] = np.full((len(indices), *spec.fixed_shape), value, spec.dtype)
        return batch

    def real_steps(
        self, name: str, indices: Rows, context: ReadContext, zeros_only: bool = False
    ) -> Array | None:
        if name not in self.constants:
            return self.parent.real_steps(name, indices, context, zeros_only)
        field, value = self.constants[name]
        window = () if field.offsets is None else (len(field.offsets),)
        return np.zeros((len(indices), *window), bool) if value is None else None

    def project(self, sources: Mapping[str, str]) -> Samples:
        own = {n: self.constants[s] for n, s in sources.items() if s in self.constants}
        parent = project(self.parent, {n: s for n, s in sources.items() if n not in own})
        return WithConstants(parent, own)

    def map_steps(self, name: str, transform: Transform, drawn_by: str | None) -> Samples | None:
        if self.constants.keys().isdisjoint([name, *transform.reads]):
            leader = drawn_by if drawn_by in self.parent.fields else None
            return WithConstants(map_steps(self.parent, name, transform, leader), self.constants)
        if name not in self.constants or self.constants[name].value is not None:
            return None
        field = self.fields[name]  # Padding stays zero, in the shape of the transform's result.
        padding = Constant(replace(field, step=Chain(name, field.step, [transform]).result))
        return WithConstants(self.parent, {**self.constants, name: padding})
