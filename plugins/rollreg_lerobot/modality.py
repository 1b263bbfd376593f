"""GR00T's `meta/modality.json`, which names the parts of the state and the action."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import rollreg as rr
from rollreg.codecs import interpreting, read_json
from rollreg.support import whole_number

MODALITY = "meta/modality.json"
MODALITY_KEY = "modality"  # Where a dataset's metadata has the file's content.

# The feature that a part of each section is in, unless it has an `original_key`.
_USUAL_FEATURES = {
    "state": "observation.state",
    "action": "action",
    "video": "observation.images.{}",
    "annotation": "annotation.{}",
}


def _feature_of(section: str, part: str, entry: Mapping[str, Any]) -> str:
    return str(entry.get("original_key") or _USUAL_FEATURES[section].format(part))


def with_modality(
    meta: Mapping[str, Any], root: rr.Source, specs: Mapping[str, rr.Spec]
) -> dict[str, Any]:
    """Return a dataset's metadata with the file's content, if it has the file.

    The parts then name the elements of a vector, such as `left_arm_0`, unless `info.json` has
    better names for them than `motor_0`, `motor_1` and so on.
    """
    if not (file := root / MODALITY).exists():
        return dict(meta)
    content, names = read_json(file), dict(meta.get("names", {}))
    with interpreting(file):
        labels: dict[str, dict[int, str]] = {}
        for feature, element, label in _element_labels(content, specs):
            labels.setdefault(feature, {})[element] = label
    for feature, own in labels.items():
        width = specs[feature].fixed_shape[0]
        declared = names.get(feature)
        if isinstance(declared, Mapping) and len(declared) == 1:
            (declared,) = declared.values()
        if not isinstance(declared, list) or len(declared) != width:
            declared = list(map(str, range(width)))
        if len({re.sub(r"\d+$", "", str(name)) for name in declared}) == 1:
            names[feature] = [own.get(element, name) for element, name in enumerate(declared)]
    return {**meta, MODALITY_KEY: content} | ({"names": names} if names else {})


def _element_labels(content: Any, specs: Mapping[str, rr.Spec]) -> Iterator[tuple[str, int, str]]:
    """Yield (feature, element, its name) for each part that lies within a vector."""
    for section in ("state", "action"):
        for part, entry in content.get(section, {}).items():
            start, end = (whole_number(key, entry[key]) for key in ("start", "end"))
            spec = specs.get(feature := _feature_of(section, part, entry))
            if spec and len(spec.shape) == 1 and end <= spec.fixed_shape[0]:
                for element in range(start, end):
                    label = part if end - start == 1 else f"{part}_{element - start}"
                    yield feature, element, label


def parts_that_fit(content: Any, widths: Mapping[str, int]) -> tuple[dict[str, Any], list[str]]:
    """Return the file's content for a dataset that is written, and the parts that it then lacks.

    Args:
        content: The source's.
        widths: The last size of each feature that is written, by its name there.
    """
    kept, lost = dict(content), []
    for section in _USUAL_FEATURES:
        if isinstance(parts := content.get(section), Mapping):
            kept[section] = {}
            for part, entry in parts.items():
                known = entry if isinstance(entry, Mapping) else {}
                width, end = widths.get(_feature_of(section, part, known)), known.get("end")
                if width is None or (isinstance(end, int) and end > width):
                    lost.append(f"{section}.{part}")
                else:
                    kept[section][part] = entry
    return kept, lost
