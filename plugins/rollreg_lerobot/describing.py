"""The entries of `features` in `info.json`.

LeRobot merges two datasets only if their entries are equal, even in `channel` against `channels`.
So a feature that is still what its source declared keeps the source's entry.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from rollreg_lerobot.info import CAMERA_AXES, CODEC, PIXEL_FORMAT, Feature, Info
from rollreg_lerobot.modality import names_and_modality
from rollreg_lerobot.values import stored_spec


def feature_entries(
    features: Mapping[str, Feature],
    names: Mapping[str, Sequence[str] | None],
    fps: float,
    original: Info | None,
) -> dict[str, Any]:
    """Return each feature's entry.

    Args:
        features: The features, by what LeRobot calls them.
        names: The names of the dimensions of those that have any.
        fps: The dataset's rate.
        original: The `info.json` of the LeRobot dataset that they are read from.
    """
    entries = {name: _entry(feature, names.get(name)) for name, feature in features.items()}
    if original is None:
        return entries
    specs = {name: feature.spec for name, feature in original.features.items()}
    known = names_and_modality(original, specs).get("names", {})
    for name, feature in features.items():
        if name in original.features and _is_as_declared(feature, original.features[name]):
            kept = _at_rate(original.content["features"][name], fps, original.fps)
            if feature.is_camera:
                kept["names"] = kept.get("names") or CAMERA_AXES
            elif names.get(name) != known.get(name):
                kept["names"] = entries[name]["names"]
            entries[name] = kept | {"dtype": entries[name]["dtype"]}
    return entries


def _entry(feature: Feature, names: Sequence[str] | None) -> dict[str, Any]:
    stored = stored_spec(feature.spec)
    shape = stored.shape or (1,)
    if feature.is_camera:
        entry = {"dtype": feature.storage, "shape": shape, "names": CAMERA_AXES}
        return entry | ({"info": feature.details} if feature.details else {})
    dtype = "string" if stored.kind == "text" else stored.dtype.name
    return {
        "dtype": dtype if feature.storage == "values" else feature.storage,
        "shape": shape,
        "names": list(names) if names and len(names) == shape[-1] else None,
    }


def _is_as_declared(feature: Feature, declared: Feature) -> bool:
    if (feature.storage, stored_spec(feature.spec).shape) != (
        declared.storage,
        declared.spec.shape,
    ):
        return False
    if not feature.is_camera:
        return True
    ours, theirs = feature.details or {}, declared.details or {}
    same_encoding = all(theirs.get(key) in (None, ours.get(key)) for key in (CODEC, PIXEL_FORMAT))
    return feature.spec.dtype == declared.spec.dtype and (
        feature.storage == "image" or same_encoding
    )


def _at_rate(entry: Mapping[str, Any], fps: float, before: float) -> dict[str, Any]:
    """Return a copy of an entry, in which each mention of the rate is up to date."""
    changed = dict(entry)
    for key, value in entry.items():
        if key in ("fps", "video.fps") and fps != before:
            changed[key] = fps
        elif key in ("info", "video_info") and isinstance(value, Mapping):
            changed[key] = _at_rate(value, fps, before)
    return changed
