"""The name and the summary of each built-in transform that can be made from plain options."""

from collections.abc import Callable

from rollreg.transforms.base import Transform
from rollreg.transforms.color import ColorJitter
from rollreg.transforms.geometry import CenterCrop, Flip, RandomCrop
from rollreg.transforms.normalize import Normalize
from rollreg.transforms.pixels import NormalizePixels
from rollreg.transforms.pool import Pool
from rollreg.transforms.reshape import Reshape
from rollreg.transforms.resizing import RandomResizedCrop, Resize
from rollreg.transforms.rotation import Rotation
from rollreg.transforms.values import Binarize, Cast, Clip, PadTo

BUILT_IN: dict[str, tuple[Callable[..., Transform], str]] = {
    "binarize": (Binarize, "Set some dimensions to 0 or 1"),
    "cast": (Cast, "Convert each value to another dtype"),
    "center-crop": (CenterCrop, "Cut the middle out of images"),
    "clip": (Clip, "Limit each value to a range"),
    "color-jitter": (ColorJitter, "Change the colours of images at random"),
    "flip": (Flip, "Turn images that are stored upside down, or mirror them"),
    "normalize": (Normalize, "Subtract a centre and divide by a scale"),
    "normalize-pixels": (NormalizePixels, "Turn uint8 images into normalised floats"),
    "pad-to": (PadTo, "Lengthen the last axis with zeros"),
    "pool": (Pool, "Reduce each step's tokens to one vector"),
    "random-crop": (RandomCrop, "Crop images at a random place"),
    "random-resized-crop": (RandomResizedCrop, "Resize a random part of images"),
    "reshape": (Reshape, "Give each step another shape"),
    "resize": (Resize, "Resize images"),
    "rotation": (Rotation, "Rewrite a rotation in another form"),
}
