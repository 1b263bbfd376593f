"""The names of rollreg's own transforms, offered through the hook that any plugin uses."""

from rollreg.formats.format import NamedTransform
from rollreg.formats.hooks import hookimpl
from rollreg.transforms.names import BUILT_IN


@hookimpl
def rollreg_transforms() -> list[NamedTransform]:
    """Return every built-in transform that can be made from plain options."""
    return [NamedTransform(name, make, summary) for name, (make, summary) in BUILT_IN.items()]
