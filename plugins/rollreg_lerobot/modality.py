"""GR00T's `meta/modality.json`, which names the parts of the state and the action."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import rollreg as rr
from rollreg.codecs import read_json
from rollreg_lerobot.info import Info

MODALITY = "meta/modality.json"
MODALITY_KEY = "modality"  # Where a dataset's metadata has the file's content.
# Where it has the names of the dimensions that the parts refer to, if the parts did not give them.
ORIGINAL_NAMES_KEY = "modality_names"

_VECTORS = ("state", "action")
_WIDEST = 1 << 16  # A part that ends past this names no vector.
# The feature that a part of each section is in, unless it has an `original_key`.
_USUAL_FEATURES = {
    "state": "observation.state",
    "action": "action",
    "video": "observation.images.{}",
    "annotation": "annotation.{}",
}


def is_groots(content: Any) -> bool:
    """Return whether a file has GR00T's schema. Other tools use the same name for theirs."""
    if not isinstance(content, Mapping) or not content.keys() & _USUAL_FEATURES.keys():
        return False
    sections = [content.get(section, {}) for section in _USUAL_FEATURES]
    if not all(isinstance(parts, Mapping) for parts in sections):
        return False
    return all(
        isinstance(entry, Mapping) and (section not in _VECTORS or _is_range(entry))
        for section, _, _, entry in _parts(content)
    )


def _is_range(entry: Mapping[str, Any]) -> bool:
    start, end = entry.get("start"), entry.get("end")
    return isinstance(start, int) and isinstance(end, int) and 0 <= start <= end


def _parts(content: Mapping[str, Any]) -> Iterator[tuple[str, str, str, Any]]:
    """Yield each part's section, name, feature and entry."""
    for section, usual in _USUAL_FEATURES.items():
        for part, entry in content.get(section, {}).items():
            stated = entry.get("original_key") if isinstance(entry, Mapping) else None
            yield section, part, str(stated or usual.format(part)), entry


def _labels(content: Mapping[str, Any], feature: str, width: int = _WIDEST) -> dict[int, str]:
    """Return the name that the parts give each element of a vector, such as `left_arm_0`."""
    labels: dict[int, str] = {}
    for section, part, own, entry in _parts(content):
        if section in _VECTORS and own == feature and entry["end"] <= width:
            span = range(entry["start"], entry["end"])
            labels |= {at: f"{part}_{at - span[0]}" if len(span) > 1 else part for at in span}
    return labels


def names_and_modality(info: Info, specs: Mapping[str, rr.Spec]) -> dict[str, Any]:
    """Return the metadata that has the names of dimensions, and GR00T's file if there is one.

    Its parts name a vector's elements, unless `info.json` has better names for them than
    `motor_0`, `motor_1` and so on.
    """
    names, content, originals = info.names(specs), None, {}
    if (file := info.root / MODALITY).exists():
        with suppress(rr.DataError):  # It is not even JSON.
            content = read_json(file)
    if not is_groots(content):
        return {"names": names} if names else {}
    assert content is not None
    for feature, spec in specs.items():
        if len(spec.shape) == 1 and (labels := _labels(content, feature, spec.fixed_shape[0])):
            declared = names.get(feature) or list(map(str, range(spec.fixed_shape[0])))
            if len({re.sub(r"\d+$", "", name) for name in declared}) == 1:
                names[feature] = [labels.get(at, name) for at, name in enumerate(declared)]
            elif any(declared[at] != label for at, label in labels.items()):
                originals[feature] = declared
    meta = {"names": names, MODALITY_KEY: content, ORIGINAL_NAMES_KEY: originals}
    return {key: value for key, value in meta.items() if value}


def written_modality(
    meta: Mapping[str, Any], features: Mapping[str, rr.Spec]
) -> tuple[dict[str, Any] | None, list[str]]:
    """Return the file's content for a dataset that is written, and the parts that it then lacks.

    A part of a vector follows the names of its dimensions. Without them, nothing shows that it
    still holds the same joints, so it is dropped.

    Args:
        meta: The dataset's metadata.
        features: The spec of each feature that is written.
    """
    content: Any = meta.get(MODALITY_KEY)
    if not is_groots(content):
        return None, []
    kept: dict[str, Any] = {**content, **{name: {} for name in _USUAL_FEATURES if name in content}}
    lost = []
    for section, part, feature, entry in _parts(content):
        moved: Mapping[str, int] | None = {} if feature in features else None
        if feature in features and section in _VECTORS and features[feature].shape:
            moved = _new_range(meta, feature, entry["start"], entry["end"])
        if moved is None:
            lost.append(f"{section}.{part}")
        else:
            kept[section][part] = {**entry, **moved}
    return kept, lost


def _new_range(
    meta: Mapping[str, Any], feature: str, start: int, end: int
) -> dict[str, int] | None:
    """Return where the dimensions that had these positions are now, if they still lie together."""
    names: Sequence[str] = list(meta.get("names", {}).get(feature, ()))
    if end - start > len(names):
        return None
    originals = meta.get(ORIGINAL_NAMES_KEY, {}).get(feature)
    before = dict(enumerate(originals)) if originals else _labels(meta[MODALITY_KEY], feature)
    wanted = [before.get(at) for at in range(start, end)]
    places = [at for at in range(len(names)) if names[at : at + len(wanted)] == wanted]
    if len(places) > 1:  # Names that repeat only match the very same list.
        places = [start] if dict(enumerate(names)).items() >= before.items() else []
    return {"start": places[0], "end": places[0] + len(wanted)} if places else None
