"""Preparing a transform for the field that it is given to."""

from collections.abc import Hashable

from rollreg.roles.vocabulary import Meaning
from rollreg.spec import Spec
from rollreg.transforms.base import Transform
from rollreg.transforms.geometry import RandomCropping


def fit(transform: Transform, step: Spec, meaning: Meaning) -> tuple[Transform, Meaning]:
    """Return the transform to run on a field, and what its result means.

    Args:
        transform: What the user gave.
        step: The spec of one step of the field.
        meaning: The field's role, and the names of its dimensions.

    Raises:
        UsageError: The transform does not fit the field.
    """
    fitted = transform.fitted_to(step, meaning)
    result, after = fitted.spec(step), fitted.meaning(meaning)
    if after.names is not None and result.shape[-1:] != (len(after.names),):
        after = after._replace(names=None)
    return fitted, after


def crop_key(transform: Transform) -> Hashable | None:
    """Return what decides where a random crop cuts, or None for any other transform.

    Fields of one size whose crops have equal keys are cut at the same place if they share their
    draws, whatever else is random about them.
    """
    return transform.placement if isinstance(transform, RandomCropping) else None


def with_label(crop: Transform, label: int) -> Transform:
    """Return a random crop that derives its key by this label."""
    assert isinstance(crop, RandomCropping)
    return crop.labelled(label)
