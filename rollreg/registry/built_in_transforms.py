"""The names of rollreg's own transforms, offered through the hook that any plugin uses."""

from rollreg import transforms
from rollreg.format import NamedTransform
from rollreg.registry.hooks import hookimpl

_CLASSES = {
    "normalize": (transforms.Normalize, "Subtract a centre and divide by a scale"),
    "normalize-pixels": (transforms.NormalizePixels, "Turn uint8 images into normalised floats"),
    "pool": (transforms.Pool, "Reduce each step's tokens to one vector"),
    "reshape": (transforms.Reshape, "Give each step another shape"),
}


@hookimpl
def rollreg_transforms() -> list[NamedTransform]:
    """Return every built-in transform that can be made from plain options."""
    return [NamedTransform(name, make, summary) for name, (make, summary) in _CLASSES.items()]
