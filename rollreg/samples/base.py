"""The protocol of samples, which is all that the loader and the statistics know of a dataset."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol, TypeAlias

from rollreg.columns.base import Access
from rollreg.columns.context import ReadContext
from rollreg.spec import Array, Batch, Rows, Spec, with_leading_axis
from rollreg.steps.reading import Destination
from rollreg.steps.view import StepView
from rollreg.transforms.base import Transform

Pad: TypeAlias = Literal["drop", "edge", "zero"]


@dataclass(frozen=True)
class SampleField:
    """How one field of a sample is made of steps.

    Attributes:
        step: The spec of one step.
        offsets: Its steps, counted from the anchor, or None if it is one step without an axis.
            In a mixture, an offset on which the parts differ is None.
        pad: What stands in for a step outside the episode. "drop" means that there are none.
        draws: How many random transforms its steps have been through.
    """

    step: Spec
    offsets: tuple[int | None, ...] | None = None
    pad: Pad = "drop"
    draws: int = 0

    @property
    def spec(self) -> Spec:
        """The spec of one sample, with a leading window axis if the field is windowed."""
        return (
            self.step if self.offsets is None else with_leading_axis(self.step, len(self.offsets))
        )


class Cost(NamedTuple):
    """What reading one sample takes, from which a reader chooses its threads and its chunks.

    Attributes:
        bytes: About how many are handled.
        access: The costliest kind of access among its fields.
        only_copies: Whether a read does little more than copy rows, and runs no code of the user's.
            The loader then reads several batches at a time.
        is_remote: Whether a read may wait for a server, so that more threads than CPUs pay.
    """

    bytes: int
    access: Access = "step"
    only_copies: bool = False
    is_remote: bool = False


class Samples(ABC):
    """A numbered set of samples. It never changes, pickles, and is read from several threads.

    A new kind of sample sets `fields`, and defines `__len__`, `read` and `structure`. The other
    methods have defaults that are always right, and exist to make reading faster.

    Attributes:
        fields: The fields of a sample, by name.
        batch_functions: How many functions of whole batches the samples have been through. Each
            draws its random numbers by its place among them.
    """

    fields: Mapping[str, SampleField]
    batch_functions = 0

    @property
    def specs(self) -> dict[str, Spec]:
        """The spec of each field in one sample."""
        return {name: field.spec for name, field in self.fields.items()}

    @abstractmethod
    def __len__(self) -> int:
        """Return the number of samples."""

    @abstractmethod
    def read(self, indices: Rows, context: ReadContext) -> Batch:
        """Return these samples as new arrays (samples, ...). The indices are in range."""

    @abstractmethod
    def structure(self) -> list[object]:
        """Return JSON data that says which steps make each sample, and has no path in it.

        Saved loader states hold a hash of it, so it may never change for an existing view.
        """

    def read_into(self, indices: Rows, context: ReadContext, into: Destination) -> Batch:
        """Write any of the fields straight into a larger batch, and return the others."""
        return self.read(indices, context)

    def real_steps(
        self, name: str, indices: Rows, context: ReadContext, zeros_only: bool = False
    ) -> Array | None:
        """Return false where a field's steps are padding, without reading, or None if none is.

        With `zeros_only`, padding that repeats a real step counts as real.
        """
        return None

    def cost(self) -> Cost:
        """Return what reading one sample takes."""
        return Cost(sum(spec.nbytes for spec in self.specs.values()))

    def episode_bounds(self) -> Rows | None:
        """Return each episode's first sample and then the total, or None if not by episode."""
        return None

    def views(self) -> Sequence[StepView]:
        """Return the views of steps that it reads, each with only the fields that it needs."""
        return ()

    def episode_view(self) -> StepView | None:
        """Return the fields that still read the same an episode at a time, or None for none."""
        return None

    def project(self, sources: Mapping[str, str]) -> Samples | None:
        """Return samples with the field `sources[name]` under each name, which read no other.

        None leaves it to a node that reads every field and then drops some.
        """
        return None

    def map_steps(self, name: str, transform: Transform) -> Samples | None:
        """Return samples in which a field's steps go through a transform as they leave storage.

        None leaves it to a node that transforms the finished batch.
        """
        return None


class HasSamples(Protocol):
    """What a loader is made from. A `Dataset` is one."""

    @property
    def samples(self) -> Samples:
        """The samples."""

    @property
    def context(self) -> ReadContext:
        """The context in which to read them."""


class Wrapping(Samples):
    """A base for samples that are those of a parent, with other fields."""

    def __init__(self, parent: Samples, fields: Mapping[str, SampleField]) -> None:
        self.parent, self.fields, self.batch_functions = parent, fields, parent.batch_functions

    def __len__(self) -> int:
        return len(self.parent)

    def structure(self) -> list[object]:
        return self.parent.structure()

    def real_steps(
        self, name: str, indices: Rows, context: ReadContext, zeros_only: bool = False
    ) -> Array | None:
        return self.parent.real_steps(name, indices, context, zeros_only)

    def cost(self) -> Cost:
        return self.parent.cost()

    def episode_bounds(self) -> Rows | None:
        return self.parent.episode_bounds()

    def views(self) -> Sequence[StepView]:
        return self.parent.views()
