"""Per-step computations for `Dataset.map`. Each can also be called on a plain array."""

from rollreg.transforms.base import Transform
from rollreg.transforms.normalize import Normalize
from rollreg.transforms.pixels import NormalizePixels
from rollreg.transforms.plain import Apply, Reshape
from rollreg.transforms.pool import Pool

__all__ = ["Apply", "Normalize", "NormalizePixels", "Pool", "Reshape", "Transform"]
