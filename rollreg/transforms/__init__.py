"""Transforms of each step for `Dataset.map`, and of whole samples for `Dataset.map_samples`.

A transform of steps can also be called on a plain array that has steps along its first axis.
"""

from rollreg.roles.vocabulary import Meaning
from rollreg.support.randomness import uniform
from rollreg.transforms.apply import Apply
from rollreg.transforms.base import Transform
from rollreg.transforms.color import ColorJitter
from rollreg.transforms.geometry import CenterCrop, Flip, RandomCrop
from rollreg.transforms.normalize import Normalize
from rollreg.transforms.pixels import NormalizePixels
from rollreg.transforms.pool import Pool
from rollreg.transforms.relative import Relative
from rollreg.transforms.relative_pose import RelativePose
from rollreg.transforms.reshape import Reshape
from rollreg.transforms.resizing import RandomResizedCrop, Resize
from rollreg.transforms.rotation import Rotation
from rollreg.transforms.samples import SampleTransform, Window
from rollreg.transforms.values import Binarize, Cast, Clip, PadTo

__all__ = [
    "Apply",
    "Binarize",
    "Cast",
    "CenterCrop",
    "Clip",
    "ColorJitter",
    "Flip",
    "Meaning",
    "Normalize",
    "NormalizePixels",
    "PadTo",
    "Pool",
    "RandomCrop",
    "RandomResizedCrop",
    "Relative",
    "RelativePose",
    "Reshape",
    "Resize",
    "Rotation",
    "SampleTransform",
    "Transform",
    "Window",
    "uniform",
]
