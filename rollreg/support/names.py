"""Sorting and suggesting names."""

import difflib
import re
from collections.abc import Collection, Iterable, Mapping
from typing import TypeVar

from rollreg.errors import UnknownNameError, WrongTypeError

T = TypeVar("T")

SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    "eval": "eval",
    "test": "test",
}
"""The usual names of splits, each with its short form."""

_DIGITS = re.compile(r"([0-9]+)")


def natural_key(name: object) -> list[str | int]:
    """Return a sort key that puts `train_2` before `train_10`."""
    return [int(part) if i % 2 else part for i, part in enumerate(_DIGITS.split(str(name)))]


def suggestion(name: object, known: Iterable[str]) -> str:
    """Return a sentence that proposes the nearest known name, or "" if none is near."""
    nearest = difflib.get_close_matches(str(name), list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def unknown_name(what: str, name: object, known: Iterable[str]) -> UnknownNameError:
    """Return the error to raise for a wrong name. It suggests the nearest one and lists them all.

    Args:
        what: The kind of thing that was named, such as "field".
        name: The wrong name.
        known: The names that would have been right.
    """
    known = list(known)
    choices = f"Choose from: {', '.join(known)}" if known else "There are none"
    return UnknownNameError(f"unknown {what} {name!r}.{suggestion(name, known)} {choices}")


def abridged(names: Iterable[object], limit: int = 5) -> str:
    """Return the first `limit` names joined by commas, followed by how many were left out."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest


def require_field_name(name: object) -> None:
    """Raise an error unless `name` is text."""
    if not isinstance(name, str):
        raise WrongTypeError(f"expected the name of a field, not {name!r}")


def require_known_fields(names: Iterable[str], known: Collection[str]) -> None:
    """Raise an error that suggests the right name, unless each of `names` is a known field."""
    for name in names:
        require_field_name(name)
        if name not in known:
            raise unknown_name("field", name, known)


class NameMap(dict[str, T]):
    """A dict whose `KeyError` suggests the right name."""

    def __init__(self, what: str, items: Mapping[str, T]) -> None:
        super().__init__(items)
        self._what = what

    def __missing__(self, name: str) -> T:
        raise unknown_name(self._what, name, self)
