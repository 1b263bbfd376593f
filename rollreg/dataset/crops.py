"""Deciding which pictures a random crop has to cut at the same place."""

from __future__ import annotations

from collections.abc import Sequence

from rollreg.dataset.state import State
from rollreg.errors import UsageError
from rollreg.roles.labels import Crop, Labels
from rollreg.roles.vocabulary import PICTURES, twin_of
from rollreg.spec import Spec
from rollreg.transforms.base import Transform
from rollreg.transforms.fitting import crop_key

# A label that a camera may take over lies beyond those of the camera's other random transforms.
_SHARED_LABELS = 1 << 32


def shared_crop(state: State, name: str, transform: Transform, group: Sequence[str]) -> Crop | None:
    """Return whose draws a field's random crop uses, or None for any other transform.

    The fields of a group use those of its first. So do a camera and the depths and masks of its
    size that have the same crop, whichever of them is mapped first.

    Raises:
        UsageError: A depth or a mask could belong to several cameras.
    """
    if (placement := crop_key(transform)) is None:
        return None
    labels, role = state.labels, state.labels.meaning(name).role
    label = sum(earlier.key_count for earlier in labels[name].transforms)
    if len(group) > 1 or role in ("depth", "mask"):
        label += _SHARED_LABELS
    crop = Crop(placement, _size(state.steps[name]), name, len(group) > 1, label)
    if name != group[0]:
        leading = labels[group[0]].crops[-1]
        if leading.placement != placement:
            raise UsageError(
                f"cannot crop {name!r} where {group[0]!r} is cropped: they have been through "
                "different random crops before"
            )
        return _following(crop, leading)
    if crop.is_grouped or role not in PICTURES:
        return crop
    alike = _cropped_alike(labels, name, crop)
    cameras = {
        field: alike.pop(field) for field in [*alike] if labels.meaning(field).role == "camera"
    }
    one_of_each_group = list({other.drawn_by: field for field, other in cameras.items()}.values())
    loose = {field: other for field, other in alike.items() if not other.is_grouped}
    if role != "camera":
        _require_one_camera(name, one_of_each_group)
        return _following(crop, next(iter((cameras or loose).values()), crop))
    if loose:
        _require_one_camera(next(iter(loose)), [*one_of_each_group, name])
    return _following(crop, next(iter(loose.values()), crop))


def _following(crop: Crop, leading: Crop) -> Crop:
    return crop._replace(drawn_by=leading.drawn_by, label=leading.label)


def _cropped_alike(labels: Labels, name: str, crop: Crop) -> dict[str, Crop]:
    """Return the pictures of the same moment and size that have been through the same crop."""
    is_next = bool(twin_of(labels[name].role))
    return {
        field: other
        for field, label in labels.by_field.items()
        if labels.meaning(field).role in PICTURES and bool(twin_of(label.role)) == is_next
        for other in label.crops
        if (other.placement, other.size) == (crop.placement, crop.size)
    }


def _require_one_camera(companion: str, cameras: Sequence[str]) -> None:
    if len(cameras) > 1:
        raise UsageError(
            f"cannot tell whether {companion!r} is to be cropped where {cameras[0]!r} or where "
            f"{cameras[1]!r} is: give the crop to a tuple of the fields that belong together, as "
            f"in map({{({cameras[0]!r}, {companion!r}): crop}})"
        )


def _size(step: Spec) -> tuple[int | None, ...]:
    """Return a picture's height and width."""
    return step.shape[-2:] if step.channels_first or len(step.shape) < 3 else step.shape[-3:-1]
