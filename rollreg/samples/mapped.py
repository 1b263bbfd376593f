"""Samples that go through a user's function, or a `SampleTransform`, a batch at a time."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rollreg.columns.context import ReadContext
from rollreg.errors import UsageError
from rollreg.roles.labels import Labels
from rollreg.roles.vocabulary import after_users_code
from rollreg.samples.base import Cost, SampleField, Samples, Wrapping
from rollreg.samples.operations import (
    Projected,
    map_steps,
    project,
    select,
    without_fields,
    zero_padded_steps,
)
from rollreg.spec import Array, Batch, Rows, Spec, as_steps, padding_value
from rollreg.steps.reading import Destination
from rollreg.steps.view import StepView
from rollreg.support.names import require_known_fields
from rollreg.support.portable import Portable
from rollreg.support.randomness import derive_keys
from rollreg.transforms.anchored import AnchoredTransform
from rollreg.transforms.base import Transform
from rollreg.transforms.relative import Relative
from rollreg.transforms.samples import SampleTransform, Window

_TRIAL_SIZE = 3  # With more than one sample, a function that loses the first axis shows it.


def map_samples(
    samples: Samples, labels: Labels, transform: SampleTransform | Callable[..., Any]
) -> tuple[Samples, Labels]:
    """Return samples that have been through a transform, and what their fields then mean.

    The transform is tried once, to learn its fields.
    """
    if isinstance(transform, Transform):
        raise UsageError(f"{transform!r} acts on the steps of one field: pass it to map instead")
    if not callable(transform):
        raise UsageError(f"map_samples takes SampleTransforms and functions, not {transform!r}")
    reads = writes = windows = None
    if isinstance(transform, SampleTransform):
        reads, writes = (_declared(transform, role) for role in ("reads", "writes"))
        require_known_fields(reads, samples.fields)
        _require_pairable(transform, reads, labels)
        fields = {name: samples.fields[name] for name in reads}
        windows = {
            n: Window(f.step, f.offsets, labels.meaning(n), f.pad) for n, f in fields.items()
        }
        transform = transform.fitted_to(windows)
    result = MappedSamples(samples, transform, reads, writes, windows)
    steps = {name: field.step for name, field in result.fields.items()}
    after = labels.projected({name: name for name in steps if name in samples.fields}, steps)
    for name in result.changed & samples.fields.keys():
        before = labels.meaning(name)
        if isinstance(transform, SampleTransform):
            after = after.after(name, transform.meaning(name, before), steps[name])
        else:
            after = after.after(name, after_users_code(before.role), steps[name])
    return result, after.with_guesses([n for n in steps if n not in samples.fields], steps)


def _require_pairable(transform: SampleTransform, reads: list[str], labels: Labels) -> None:
    """Refuse to pair dimensions by position, where only their lost names paired them rightly."""
    nameless = [name for name in reads if labels[name].needs_names and not labels[name].names]
    if nameless and isinstance(transform, Relative):
        raise UsageError(
            f"in some part, {nameless[0]!r} has its dimensions in another order than the state, "
            f"and their names differ: apply {transform!r} to each before joining them"
        )


def _declared(transform: SampleTransform, role: str) -> list[str]:
    names = getattr(transform, role, None)
    if names is None or isinstance(names, str):
        raise UsageError(f"{type(transform).__name__}.{role} must list fields, not be {names!r}")
    return list(names)


class MappedSamples(Wrapping):
    """A parent's batches, after a function.

    Args:
        parent: Gives the batches.
        function: Takes a batch and perhaps a random generator, and returns a dict of arrays.
        reads: The fields that it needs, or None for all.
        writes: The fields that it adds or replaces, or None if its result is the whole batch.
        windows: What a `SampleTransform` was fitted to, or None for a plain function.

    Attributes:
        changed: The fields that the function does not hand on as it got them.
    """

    def __init__(
        self,
        parent: Samples,
        function: Callable[..., Any],
        reads: list[str] | None,
        writes: list[str] | None,
        windows: Mapping[str, Window] | None,
    ) -> None:
        self.function, self.takes_rng = Portable(function), _takes_rng(function)
        self._name = getattr(function, "__name__", type(function).__name__)
        self.reads, self.writes, self.windows = reads, writes, windows
        self._stream = f"map_samples {parent.batch_functions}"
        # Without samples the trial has zeros, which are no pose. These transforms need no values.
        size = 0 if isinstance(function, AnchoredTransform) and not len(parent) else _TRIAL_SIZE
        given = _trial_batch(parent if reads is None else select(parent, reads), size)
        unchanged = {name: array.copy() for name, array in given.items()}
        result = self._call(dict(given), size, ReadContext(seed=0))
        self.changed = {
            name
            for name, array in result.items()
            if array is not given.get(name) or array.tobytes() != unchanged[name].tobytes()
        }
        sources = {name: _source_of(name, array, given, parent) for name, array in result.items()}
        self._continues = {name: source for name, source in sources.items() if source is not None}
        self._written = {
            name: SampleField(Spec.infer(result[name].shape[1:], result[name].dtype))
            if source is None
            else _describe(result[name], parent.fields[source], given.get(source))
            for name, source in sources.items()
        }
        self._set_parent(parent)

    def written_fields(self) -> set[str]:
        """Return the fields that the function replaces, or writes into.

        Comparing values misses a write that leaves the first sample as it is, such as scaling
        zeros. So the function is tried again, with the other fields read-only.
        """
        if self.writes is not None:
            return set(self.writes)
        others = [name for name in self.fields if name not in self.changed]
        if not others or not self._writes_into(others):
            return self.changed
        return self.changed | {name for name in others if self._writes_into([name])}

    def _writes_into(self, names: list[str]) -> bool:
        batch = _trial_batch(self.parent)
        for name in names:
            batch[name].flags.writeable = False
        try:
            self._call(batch, _TRIAL_SIZE, ReadContext(seed=0))
        except Exception:  # It ran on writable arrays. Each library has its own error for these.
            return True
        return False

    def _set_parent(self, parent: Samples) -> None:
        kept = {} if self.writes is None else parent.fields
        super().__init__(parent, {**kept, **self._written})
        self.batch_functions += 1

    def _over(self, parent: Samples) -> MappedSamples:
        """Return the same function over a parent that differs only in fields that it ignores."""
        other = copy.copy(self)
        other._set_parent(parent)
        other.batch_functions = max(other.batch_functions, self.batch_functions)
        return other

    def read(self, indices: Rows, context: ReadContext) -> Batch:
        return self.read_into(indices, context, Destination({}, indices))

    def read_into(self, indices: Rows, context: ReadContext, into: Destination) -> Batch:
        direct = {name: array for name, array in into.arrays.items() if not self._touches(name)}
        batch = self.parent.read_into(indices, context, Destination(direct, into.places))
        if not len(indices):
            specs = {name: field.spec for name, field in self.fields.items() if name not in direct}
            return {name: np.empty((0, *s.fixed_shape), s.dtype) for name, s in specs.items()}
        given = batch if self.reads is None else {name: batch[name] for name in self.reads}
        result = self._checked(self._call(given, len(indices), context))
        if self.writes is None:
            return _unshared(result, {})
        result = _unshared(result, {n: array for n, array in batch.items() if n not in result})
        for name in result.keys() & self.parent.fields.keys():
            if (padding := zero_padded_steps(self, name, indices, context)) is not None:
                result[name][padding] = padding_value(result[name].dtype)
        return batch | result

    def _touches(self, name: str) -> bool:
        return self.reads is None or name in self.reads or name in self._written

    def _call(self, batch: Batch, size: int, context: ReadContext) -> Batch:
        arguments: list[Any] = [batch]
        if self.takes_rng:
            keys = derive_keys(context.sample_keys(size), self._stream)
            arguments.append(np.random.default_rng(int(np.bitwise_xor.reduce(keys))))
        result = self.function(*arguments)
        if not isinstance(result, Mapping):
            raise UsageError(f"{self._name} has to return a dict, not {type(result).__name__}")
        arrays = {}
        for name in result if self.writes is None else self.writes:
            if not isinstance(name, str) or name not in result:
                raise UsageError(f"{self._name} has to return a field named {name!r}, as text")
            arrays[name] = self._as_field(name, result[name], size)
        return arrays

    def _as_field(self, name: str, value: Any, size: int) -> Array:
        try:
            array = as_steps(value)
        except UsageError as error:
            raise UsageError(f"{self._name} gave an unusable {name!r}: {error}") from error
        if array.shape[:1] != (size,):
            raise UsageError(f"{self._name} turned {size} samples into {array.shape} for {name!r}")
        return array

    def _checked(self, result: Batch) -> Batch:
        """Return the result in the order of the fields, if it has the specs of the trial's."""
        if differing := sorted(result.keys() ^ self._written.keys()):
            raise UsageError(f"{self._name} gives the field {differing[0]!r} only for some batches")
        for name, field in self._written.items():
            array, spec = result[name], field.spec
            if array.dtype != spec.dtype or not spec.admits(array.shape[1:]):
                found = Spec(array.shape[1:], array.dtype)
                raise UsageError(f"{self._name} gave {spec} for {name!r} at first, but now {found}")
        return {name: result[name] for name in self._written}

    def real_steps(
        self, name: str, indices: Rows, context: ReadContext, zeros_only: bool = False
    ) -> Array | None:
        source = self._continues.get(name) if name in self._written else name
        if source is None or self.fields[name].offsets != self.parent.fields[source].offsets:
            return None
        return self.parent.real_steps(source, indices, context, zeros_only)

    def cost(self) -> Cost:
        cost = self.parent.cost()
        written = sum(field.spec.nbytes for field in self._written.values())
        return cost._replace(bytes=cost.bytes + written, only_copies=False)

    def episode_view(self) -> StepView | None:
        view = self.parent.episode_view()
        changed = self.parent.fields if self.writes is None else self._written
        return without_fields(view, set(changed))

    def project(self, sources: Mapping[str, str]) -> Samples | None:
        if self.reads is None:
            return None
        if self._written.keys().isdisjoint(sources.values()):
            return project(self.parent, sources)
        needed = {*self.reads, *sources.values(), *self._continues.values()}
        parent = select(self.parent, [name for name in self.parent.fields if name in needed])
        return Projected(self._over(parent), sources)

    def map_steps(self, name: str, transform: Transform, drawn_by: str | None) -> Samples | None:
        if self._touches(name) or not self._written.keys().isdisjoint(transform.reads):
            return None
        return self._over(map_steps(self.parent, name, transform, drawn_by))


def _takes_rng(function: Callable[..., Any]) -> bool:
    """Return whether the function's second parameter is required, or is called `rng`."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # A compiled function need not have a signature.
        return False
    return any(
        second.kind in (second.POSITIONAL_ONLY, second.POSITIONAL_OR_KEYWORD)
        and (second.default is second.empty or second.name == "rng")
        for second in parameters[1:2]
    )


def _trial_batch(samples: Samples, size: int = _TRIAL_SIZE) -> Batch:
    """Return copies of the first sample, or zeros if there is none."""
    if len(samples):
        return samples.read(np.zeros(size, np.int64), ReadContext(seed=0))
    return {
        name: np.full((size, *spec.fixed_shape), padding_value(spec.dtype), spec.dtype)
        for name, spec in samples.specs.items()
    }


def _source_of(name: str, array: Array, given: Batch, parent: Samples) -> str | None:
    """Return the field that a result continues: its own array, its name, or its kind of window."""
    if same := [other for other, values in given.items() if values is array]:
        return same[0]
    if name in parent.fields:
        return name
    alike = {
        (field.offsets, field.pad): other
        for other, field in parent.fields.items()
        if field.offsets and other in given and given[other].shape == array.shape
        if (field.step.dtype == bool) == (array.dtype == bool)
    }
    return next(iter(alike.values())) if len(alike) == 1 else None


def _describe(array: Array, before: SampleField, given: Array | None) -> SampleField:
    """Describe a field of a result. It keeps the window and the kind of the field it continues."""
    shape = array.shape[1:]
    old = before.spec.shape if given is None else given.shape[1:]
    if shape == old and (before.step.kind == "text") == array.dtype.hasobject:
        return replace(before, step=replace(before.step, dtype=array.dtype))
    if before.offsets is None:
        return replace(before, step=_step_like(before.step, shape, array.dtype))
    # If an axis is gone and another was as long as the window, either may be the one that is left.
    if shape[:1] == old[:1] and (len(shape) >= len(old) or old.count(old[0]) == 1):
        return replace(before, step=_step_like(before.step, shape[1:], array.dtype))
    return SampleField(_step_like(before.step, shape, array.dtype), draws=before.draws)


def _step_like(before: Spec, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Spec:
    """Return the spec of a reshaped step, which is still an image if it kept its channels."""
    axis = before.channel_axis
    if axis is not None and len(shape) == len(before.shape) and shape[axis] == before.shape[axis]:
        return replace(before, shape=shape, dtype=dtype)
    return Spec.infer(shape, dtype)


def _unshared(result: Batch, others: Batch) -> Batch:
    """Return contiguous, writable arrays, none of which shares memory with another of the batch."""
    owned = list(others.values())
    for name, array in result.items():
        if not array.flags.carray or any(np.may_share_memory(array, other) for other in owned):
            result[name] = np.array(array, order="C")
        owned.append(result[name])
    return result
