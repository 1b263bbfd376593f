"""The protocol of samples, which is all that the loader and the statistics know of a dataset."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Protocol

from rollreg.columns.context import ReadContext
from rollreg.samples.fields import Pad, SampleField
from rollreg.samples.shortcuts import Cost, Shortcuts
from rollreg.spec import Array, Batch, Rows, Spec
from rollreg.steps.view import StepView

__all__ = ["Cost", "HasSamples", "Pad", "SampleField", "Samples", "Wrapping"]


class Samples(Shortcuts, ABC):
    """A numbered set of samples. It never changes, pickles, and is read from several threads.

    A new kind of sample sets `fields`, and defines `__len__`, `read` and `structure`. If it pads,
    it defines `real_steps` too. The `Shortcuts` are optional.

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

    def real_steps(
        self, name: str, indices: Rows, context: ReadContext, zeros_only: bool = False
    ) -> Array | None:
        """Return false where a field's steps are padding, without reading, or None if none is.

        With `zeros_only`, padding that repeats a real step counts as real.
        """
        return None

    def hidden_samples(self) -> int:
        """Return how many samples one pass lacks that later passes have, as a mixture's may."""
        return 0

    def episode_numbers(self, indices: Rows, context: ReadContext) -> Rows | None:
        """Return a number from 0 for each sample's episode, or None if they have no episodes."""
        bounds = self.episode_bounds()
        return None if bounds is None else bounds.searchsorted(indices, "right") - 1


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

    def hidden_samples(self) -> int:
        return self.parent.hidden_samples()

    def episode_numbers(self, indices: Rows, context: ReadContext) -> Rows | None:
        return self.parent.episode_numbers(indices, context)
