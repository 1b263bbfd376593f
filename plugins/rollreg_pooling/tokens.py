"""Which fields of a dataset are token features, and which are their masks."""

from collections.abc import Mapping

import rollreg as rr

LANGUAGE = "language"
STANDARD = ("base_image", "wrist_image", LANGUAGE)
MASK = "{}_mask"
META_KEY = "token_fields"
"""The key of the metadata that names the token fields, where other fields look like them."""


def looks_like_tokens(spec: rr.Spec) -> bool:
    """Return whether each step is floats (tokens, width), and no image."""
    is_float = spec.dtype.kind == "f" or spec.dtype.name == "bfloat16"
    return is_float and len(spec.shape) == 2 and spec.kind != "image"


def candidates(data: rr.Dataset) -> list[str]:
    """Return the fields that may be token features. `base_image@L17` is another layer of one."""
    return [
        name
        for name, spec in data.specs.items()
        if looks_like_tokens(spec)
        and data.roles.get(name, "state") == "state"
        and (name.partition("@")[0] == name or name.partition("@")[0] not in data.specs)
    ]


def token_fields(data: rr.Dataset) -> list[str]:
    """Return the fields to pool: the cameras in the dataset's order, and then the language.

    Raises:
        UsageError: No field is token features, or fields of different widths may be.
    """
    stated = data.meta.get(META_KEY)
    if isinstance(stated, list) and stated and all(name in data for name in stated):
        return stated
    names = candidates(data)
    if set(STANDARD) <= set(names):
        width = data.specs[STANDARD[0]].shape[1]
        names = [name for name in names if name in STANDARD or data.specs[name].shape[1] == width]
        if len(names) == len(STANDARD):
            return list(STANDARD)
    elif len({data.specs[name].shape[1] for name in names}) != 1:
        found = _listing({name: data.specs[name] for name in names or data.specs})
        raise rr.UsageError(
            f"cannot tell which of {found} are token features, which are floats (tokens, width): "
            "name them with tokens=, or --tokens on the command line"
        )
    return sorted(names, key=lambda name: name == LANGUAGE)


def mask_of(data: rr.Dataset, field: str) -> str | None:
    """Return the field that marks the real tokens of a field, if there is one."""
    name = MASK.format(field.partition("@")[0])
    return name if name in data else None


def _listing(specs: Mapping[str, rr.Spec]) -> str:
    return ", ".join(f"{name} {spec.shape}" for name, spec in specs.items())
