"""How a field of a sample is made of steps."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from rollreg.spec import Spec, with_leading_axis

Pad: TypeAlias = Literal["drop", "edge", "zero"]


@dataclass(frozen=True)
class SampleField:
    """One field of a sample.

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
