"""Running a chain of transforms in as few passes over the data as possible."""

from collections.abc import Sequence

from rollreg.spec import Spec
from rollreg.transforms.base import Transform
from rollreg.transforms.normalize import Normalize
from rollreg.transforms.pixels import NormalizePixels
from rollreg.transforms.plain import Reshape


def fuse(chain: Sequence[Transform], step: Spec | None = None) -> list[Transform]:
    """Return passes that compute what the chain does. None of the chain reads other fields."""
    return list(chain)


def costs_about_a_copy(transform: Transform) -> bool:
    """Return whether running it again for a repeated step is as quick as copying its result."""
    return isinstance(transform, Normalize | NormalizePixels | Reshape)
