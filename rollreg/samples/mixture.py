"""Samples drawn from several datasets, each with its share."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from rollreg.columns.composed import costliest
from rollreg.columns.context import ReadContext
from rollreg.errors import UsageError
from rollreg.kernels.mixing import MAX_SIZE, place_in_parts
from rollreg.samples.base import Cost, SampleField, Samples
from rollreg.samples.constants import Constant, WithConstants
from rollreg.samples.operations import map_steps, project
from rollreg.spec import Array, Batch, Rows, Spec
from rollreg.steps.reading import Destination
from rollreg.steps.view import StepView
from rollreg.support.randomness import derive_keys
from rollreg.transforms.base import Transform
from rollreg.transforms.values import Cast

LABEL = "dataset"


def mix(parts: Mapping[str, Samples], weights: Sequence[float], size: int, fill: bool) -> Mixture:
    """Return the samples of `rollreg.mix`, for weights that are not negative and not all zero."""
    if size > MAX_SIZE:
        raise UsageError(f"a mixture has at most 2**32 samples, not {size}: use steps= for more")
    for (name, part), weight in zip(parts.items(), weights, strict=True):
        if weight and not len(part):
            raise UsageError(f"the part {name!r} has no samples, so its weight has to be 0")
    parts = _in_common_dtypes(parts)
    fields = _common_fields(parts, fill)
    partial = [name for name in fields if any(name not in part.fields for part in parts.values())]
    if clashes := sorted(fields.keys() & {LABEL, *(f"{name}_present" for name in partial)}):
        raise UsageError(f"mix adds the field {clashes[0]!r}, which a part has: rename that first")
    position, flag = SampleField(Spec((), np.int64)), SampleField(Spec((), bool))
    completed = []
    for number, part in enumerate(parts.values()):
        lacking = [name for name in partial if name not in part.fields]
        added = {
            name: Constant(fields[name], _all_real(name, fields[name], part)) for name in lacking
        }
        added |= {f"{name}_present": Constant(flag, name in part.fields) for name in partial}
        completed.append(WithConstants(part, added | {LABEL: Constant(position, number)}))
    names = [*fields, *(f"{name}_present" for name in partial), LABEL]
    return Mixture(completed, _apportion(size, weights), names)


def _all_real(name: str, field: SampleField, part: Samples) -> bool | None:
    """Return True for the mask of a window that the part has without padding, and else None."""
    is_mask = name.endswith("_valid") and field.step.dtype == bool
    return True if is_mask and name.removesuffix("_valid") in part.fields else None


def _in_common_dtypes(parts: Mapping[str, Samples]) -> dict[str, Samples]:
    """Return the parts with each field in the dtype that holds its values in all of them."""
    common: dict[str, tuple[str, Spec]] = {}
    for part_name, part in parts.items():
        for name, own in part.specs.items():
            if own.varies:
                raise UsageError(
                    f"cannot mix {name!r}: its shape varies within {part_name!r}, as {own}. "
                    "Map it to one shape, or leave it out"
                )
            first, so_far = common.get(name, (part_name, own))
            if own.shape != so_far.shape or (wider := so_far.widen(own)) is None:
                raise UsageError(
                    f"cannot mix {name!r}: it is {so_far} in {first!r}, but {own} in "
                    f"{part_name!r}. Map it to one shape and dtype, as Resize, PadTo and Cast do"
                )
            if own.dtype != so_far.dtype and "image" in (own.kind, so_far.kind):
                raise UsageError(
                    f"cannot mix {name!r}: its pixels are {so_far.dtype} in {first!r}, but "
                    f"{own.dtype} in {part_name!r}, and may be on other scales. Map them alike"
                )
            common[name] = first, wider
    result = dict(parts)
    for part_name, part in parts.items():
        for name, own in part.specs.items():
            if own.dtype != (dtype := common[name][1].dtype):
                result[part_name] = map_steps(result[part_name], name, Cast(dtype))
    return result


def _common_fields(parts: Mapping[str, Samples], fill: bool) -> dict[str, SampleField]:
    """Return every field that any part has. Without `fill`, every part has to have them all."""
    first_with: dict[str, str] = {}
    for part_name, part in parts.items():
        for name in part.fields:
            first_with.setdefault(name, part_name)
    for part_name, part in parts.items():
        lacking = [name for name in first_with if name not in part.fields]
        if lacking and not fill:
            raise UsageError(
                f"cannot mix {lacking[0]!r}: {first_with[lacking[0]]!r} has that field, but "
                f'{part_name!r} lacks it. Select or rename first, or pass fill="zero"'
            )
    return {name: parts[owner].fields[name] for name, owner in first_with.items()}


def _apportion(size: int, weights: Sequence[float]) -> Rows:
    """Return each part's samples in a pass: its share rounded down, or up for the largest rests."""
    exact = [Fraction(weight) for weight in weights]
    total = sum(exact) or Fraction(1)
    shares = [size * weight / total for weight in exact]
    counts = np.array([int(share) for share in shares], np.int64)
    by_rest = sorted(range(len(shares)), key=lambda part: -(shares[part] % 1))
    counts[by_rest[: size - counts.sum()]] += 1
    return counts


class Mixture(Samples):
    """A map from each index to a sample of one of several parts, which have the same fields.

    Args:
        parts: The samples to draw from.
        counts: How many samples of a pass each part gives.
        names: The fields, in their order.
    """

    def __init__(self, parts: Sequence[Samples], counts: Rows, names: Sequence[str]) -> None:
        self.parts, self._counts = parts, counts
        self._sizes = np.array([len(part) for part in parts], np.int64)
        self.fields = {name: _mixed_field([part.fields[name] for part in parts]) for name in names}
        self.batch_functions = max(part.batch_functions for part in parts)

    def __len__(self) -> int:
        return int(self._counts.sum())

    def _visits(
        self, indices: Rows, context: ReadContext
    ) -> Iterator[tuple[Samples, Rows, Rows, ReadContext]]:
        """Yield (part, its samples, their places in the read, their context) for each part."""
        passes = np.zeros(len(indices), np.uint64) if context.passes is None else context.passes
        keys = derive_keys(derive_keys(context.order_seed, "mixture"), np.arange(len(self.parts)))
        for part, places, own in place_in_parts(indices, passes, self._counts, self._sizes, keys):
            yield self.parts[part], own, places, context.for_samples(places)

    def read(self, indices: Rows, context: ReadContext) -> Batch:
        size = len(indices)
        batch = {
            n: context.allocate((size, *s.fixed_shape), s.dtype) for n, s in self.specs.items()
        }
        for part, samples, places, own_context in self._visits(indices, context):
            rest = part.read_into(samples, own_context, Destination(batch, places))
            for name, values in rest.items():
                batch[name][places] = values
        return batch

    def real_steps(
        self, name: str, indices: Rows, context: ReadContext, zeros_only: bool = False
    ) -> Array | None:
        offsets = self.fields[name].offsets
        real = np.ones((len(indices),) if offsets is None else (len(indices), len(offsets)), bool)
        for part, samples, places, own_context in self._visits(indices, context):
            own = part.real_steps(name, samples, own_context, zeros_only)
            if own is not None and own.ndim == real.ndim:
                real[places] = own
        return real

    def hidden_samples(self) -> int:
        return sum(
            max(len(part) - count, 0) + part.hidden_samples()
            for part, count in zip(self.parts, self._counts.tolist(), strict=True)
            if count
        )

    def episode_numbers(self, indices: Rows, context: ReadContext) -> Rows | None:
        numbers = np.empty(len(indices), np.int64)
        for part, samples, places, own_context in self._visits(indices, context):
            if (own := part.episode_numbers(samples, own_context)) is None:
                return None
            numbers[places] = own * len(self.parts) + self.parts.index(part)
        return numbers

    def structure(self) -> list[object]:
        return ["mixture", self._counts.tolist(), [part.structure() for part in self.parts]]

    def cost(self) -> Cost:
        costs = [part.cost() for part in self.parts]
        return Cost(
            max(cost.bytes for cost in costs),
            costliest(cost.access for cost in costs),
            all(cost.only_copies for cost in costs),
            any(cost.is_remote for cost in costs),
        )

    def views(self) -> Sequence[StepView]:
        return [view for part in self.parts for view in part.views()]

    def project(self, sources: Mapping[str, str]) -> Mixture:
        return Mixture([project(part, sources) for part in self.parts], self._counts, list(sources))

    def map_steps(self, name: str, transform: Transform, drawn_by: str | None) -> Mixture | None:
        parts = [map_steps(part, name, transform, drawn_by) for part in self.parts]
        if len({(part.specs[name].shape, part.specs[name].dtype) for part in parts}) > 1:
            raise UsageError(f"cannot map {name!r}: it is not made of the same steps in each part")
        return Mixture(parts, self._counts, list(self.fields))


def _mixed_field(fields: Sequence[SampleField]) -> SampleField:
    """Return the description that fits one field of every part."""
    first, draws = fields[0], max(field.draws for field in fields)
    if any(field.step.shape != first.step.shape for field in fields):
        return SampleField(first.spec, draws=draws)
    if first.offsets is None:
        return replace(first, draws=draws)
    columns = zip(*(field.offsets or () for field in fields), strict=True)
    offsets = tuple(column[0] if len(set(column)) == 1 else None for column in columns)
    return replace(first, offsets=offsets, draws=draws)
