"""The names of rollreg's own transforms, offered through the hook that any plugin uses."""

from rollreg import transforms
from rollreg.formats.format import NamedTransform
from rollreg.formats.hooks import hookimpl

_CLASSES = {
    "binarize": (transforms.Binarize, "Set some dimensions to 0 or 1"),
    "cast": (transforms.Cast, "Convert each value to another dtype"),
    "center-crop": (transforms.CenterCrop, "Cut the middle out of images"),
    "clip": (transforms.Clip, "Limit each value to a range"),
    "color-jitter": (transforms.ColorJitter, "Change the colours of images at random"),
    "flip": (transforms.Flip, "Turn images that are stored upside down, or mirror them"),
    "normalize": (transforms.Normalize, "Subtract a centre and divide by a scale"),
    "normalize-pixels": (transforms.NormalizePixels, "Turn uint8 images into normalised floats"),
    "pad-to": (transforms.PadTo, "Lengthen the last axis with zeros"),
    "pool": (transforms.Pool, "Reduce each step's tokens to one vector"),
    "random-crop": (transforms.RandomCrop, "Crop images at a random place"),
    "random-resized-crop": (transforms.RandomResizedCrop, "Resize a random part of images"),
    "reshape": (transforms.Reshape, "Give each step another shape"),
    "resize": (transforms.Resize, "Resize images"),
    "rotation": (transforms.Rotation, "Rewrite a rotation in another form"),
}


@hookimpl
def rollreg_transforms() -> list[NamedTransform]:
    """Return every built-in transform that can be made from plain options."""
    return [NamedTransform(name, make, summary) for name, (make, summary) in _CLASSES.items()]
