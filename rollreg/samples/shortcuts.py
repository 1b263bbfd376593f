"""What a kind of sample may provide in order to be read faster. The defaults are always right."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from rollreg.columns.base import Access
from rollreg.columns.context import ReadContext
from rollreg.samples.fields import SampleField
from rollreg.spec import Batch, Rows
from rollreg.steps.reading import Destination
from rollreg.steps.view import StepView
from rollreg.transforms.base import Transform

if TYPE_CHECKING:
    from rollreg.samples.base import Samples


class Cost(NamedTuple):
    """What reading one sample takes, from which a reader chooses its threads and its chunks.

    Attributes:
        bytes: About how many are handled.
        access: The costliest kind of access among its fields.
        only_copies: Whether little more is done to the rows than copying them, once they are
            decoded. The loader may then read several batches at a time.
        is_remote: Whether a read may wait for a server, so that more threads than CPUs pay.
    """

    bytes: int
    access: Access = "step"
    only_copies: bool = False
    is_remote: bool = False


class Shortcuts:
    """The optional half of `Samples`."""

    fields: Mapping[str, SampleField]

    @abstractmethod
    def read(self, indices: Rows, context: ReadContext) -> Batch:
        """Return these samples as new arrays (samples, ...)."""

    def read_into(self, indices: Rows, context: ReadContext, into: Destination) -> Batch:
        """Write any of the fields straight into a larger batch, and return the others."""
        return self.read(indices, context)

    def cost(self) -> Cost:
        """Return what reading one sample takes."""
        return Cost(sum(field.spec.nbytes for field in self.fields.values()))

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

    def map_steps(self, name: str, transform: Transform, drawn_by: str | None) -> Samples | None:
        """Return samples in which a field's steps go through a transform as they leave storage.

        `drawn_by` is another field, whose random draws it is to share. None as the result leaves
        the work to a node that transforms the finished batch.
        """
        return None
