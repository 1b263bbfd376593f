"""Transforms of whole samples, for `Dataset.map_samples`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from rollreg.errors import UsageError
from rollreg.roles.vocabulary import ACTIONS, Meaning
from rollreg.spec import Array, Spec
from rollreg.transforms.base import dataclass_options


class Window(NamedTuple):
    """One field of a sample, as a `SampleTransform` sees it.

    Attributes:
        step: The spec of one step.
        offsets: Its steps, counted from the anchor, or None if it is one step without an axis.
            In a mixture, an offset on which the parts differ is None.
        meaning: Its role, and the names of its dimensions.
        pad: What stands in for a step outside the episode: "edge", "zero", or "drop" for none.
    """

    step: Spec
    offsets: tuple[int | None, ...] | None = None
    meaning: Meaning = Meaning()
    pad: str = "drop"


class SampleTransform(ABC):
    """A computation on whole samples that says which fields it reads and writes.

    A plain function works in `Dataset.map_samples` too, but then every field has to be read for
    it. With a `SampleTransform`, statistics of the actions decode no image.

    A subclass sets `reads` and `writes`, and defines `__call__`. It has to pickle, and is called
    from several threads at once. Where a written field is padded with zeros, those stay zeros.

    Attributes:
        reads: The names of the fields that it needs.
        writes: The names of the fields that it adds or replaces.

    Example:
        >>> class Speed(rr.transforms.SampleTransform):
        ...     reads, writes = ("x",), ("speed",)
        ...
        ...     def __call__(self, batch):
        ...         return {"speed": batch["x"][:, 1] - batch["x"][:, 0]}
        >>> pairs = rr.from_episodes([{"x": [1, 2, 4, 8]}]).windows({"x": [0, 1]})
        >>> pairs.map_samples(Speed())[:]["speed"].tolist()
        [1, 2, 4]
    """

    reads: Sequence[str]
    writes: Sequence[str]

    @abstractmethod
    def __call__(self, batch: Mapping[str, Array]) -> Mapping[str, ArrayLike]:
        """Return a dict that has the fields in `writes`, each an array (samples, ...).

        Args:
            batch: The fields in `reads`. Leave their arrays as they are. For random numbers, give
                this method a second parameter, which receives a `numpy.random.Generator`.
        """

    def fitted_to(self, fields: Mapping[str, Window]) -> SampleTransform:
        """Return the transform to run on samples whose `reads` are these. By default, itself.

        Raises:
            UsageError: It cannot take such fields.
        """
        return self

    def meaning(self, field: str, before: Meaning) -> Meaning:
        """Return what a field in `writes` means. It is asked of what `fitted_to` returned.

        By default the names of the dimensions are dropped, and an action is of unknown kind.
        """
        return Meaning("action" if before.role in ACTIONS else before.role)

    def without_randomness(self) -> SampleTransform | None:
        """Return what a robot runs in place of a random transform, or None to leave it out.

        Raises:
            UsageError: It does not say, which is the default.
        """
        raise UsageError(
            f"{type(self).__name__} is random, and has no method without_randomness to say what a "
            "robot should do. Take the pipeline from the same view without it"
        )

    def undo(self, field: str, values: Array, batch: Mapping[str, Array]) -> Array:
        """Turn a policy's output for a field in `writes` back into what the field held before.

        Args:
            field: The field's name.
            values: (samples, ...), as `__call__` gives them.
            batch: The fields in `reads` that a robot can observe, as `__call__` gets them.

        Raises:
            UsageError: It cannot be undone, which is the default.
        """
        raise UsageError(f"{type(self).__name__} cannot be undone: it has no method undo")

    def options(self) -> dict[str, Any]:
        """Return the keyword arguments that make it again, as `Transform.options` does."""
        return dataclass_options(self)
