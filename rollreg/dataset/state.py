"""What a dataset is made of, and the changes to its fields that work before and after windows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from rollreg.roles.labels import Labels
from rollreg.samples import operations
from rollreg.samples.base import Samples
from rollreg.spec import Spec
from rollreg.steps.view import StepView
from rollreg.transforms.base import Transform


class State(NamedTuple):
    """A view of steps, and the samples that are made of it.

    Attributes:
        view: The episodes, the metadata, the labels of the samples' fields, and those of the
            fields that can be read by episode.
        node: The samples, or None while they are the view's own steps.
    """

    view: StepView
    node: Samples | None = None

    @property
    def labels(self) -> Labels:
        """What each field means."""
        return self.view.labels

    @property
    def steps(self) -> dict[str, Spec]:
        """The spec of one step of each field, without a window's axis."""
        if self.node is None:
            return self.view.specs
        return {name: field.step for name, field in self.node.fields.items()}

    def with_labels(self, labels: Labels) -> State:
        """Return the same data with another meaning."""
        return State(replace(self.view, labels=labels), self.node)

    def with_samples(self, node: Samples, labels: Labels) -> State:
        """Return other samples of the same episodes."""
        readable = node.episode_view()
        fields = readable.fields if readable else {}
        return State(replace(self.view, fields=fields, labels=labels), node)

    def project(self, sources: Mapping[str, str]) -> State:
        """Return the field `sources[name]` under each name, and no others."""
        if self.node is None:
            return State(self.view.project(sources))
        labels = self.labels.projected(sources, self.steps)
        return self.with_samples(operations.project(self.node, sources), labels)

    def map(self, name: str, transform: Transform, drawn_by: str | None = None) -> State:
        """Put one field through a transform that has been fitted to it. Its label stays."""
        if self.node is None:
            return State(self.view.map(name, transform, drawn_by))
        node = operations.map_steps(self.node, name, transform, drawn_by)
        return self.with_samples(node, self.labels)
