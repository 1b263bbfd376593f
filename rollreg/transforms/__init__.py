"""Per-step computations for `Dataset.map`. Each can also be called on a plain array."""

from rollreg.transforms.apply import Apply
from rollreg.transforms.base import Transform
from rollreg.transforms.color import ColorJitter
from rollreg.transforms.geometry import CenterCrop, RandomCrop, RandomResizedCrop, Resize
from rollreg.transforms.normalize import Normalize
from rollreg.transforms.pixels import NormalizePixels
from rollreg.transforms.pool import Pool
from rollreg.transforms.reshape import Reshape
from rollreg.transforms.values import Cast, Clip, PadTo

__all__ = [
    "Apply",
    "Cast",
    "CenterCrop",
    "Clip",
    "ColorJitter",
    "Normalize",
    "NormalizePixels",
    "PadTo",
    "Pool",
    "RandomCrop",
    "RandomResizedCrop",
    "Reshape",
    "Resize",
    "Transform",
]
