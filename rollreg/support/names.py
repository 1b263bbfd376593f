"""Sorting and suggesting names."""

import difflib
import re
from collections.abc import Iterable, Mapping
from typing import TypeVar

from rollreg.errors import UnknownNameError

T = TypeVar("T")

_DIGITS = re.compile(r"([0-9]+)")


def natural_key(name: object) -> list[str | int]:
    """A sort key that puts `train_2` before `train_10`."""
    return [int(part) if i % 2 else part for i, part in enumerate(_DIGITS.split(str(name)))]


def suggestion(name: object, known: Iterable[str]) -> str:
    """A sentence to append that proposes the nearest known name, if one is near."""
    nearest = difflib.get_close_matches(str(name), list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def unknown_name(what: str, name: object, known: Iterable[str]) -> UnknownNameError:
    """The error for a wrong name: it suggests the nearest one and lists them all."""
    known = list(known)
    choices = f"Choose from: {', '.join(known)}" if known else "There are none"
    return UnknownNameError(f"unknown {what} {name!r}.{suggestion(name, known)} {choices}")


def abridged(names: Iterable[object], limit: int = 5) -> str:
    """The first few names, and how many follow."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest


class NameMap(dict[str, T]):
    """A dict whose `KeyError` suggests the right name."""

    def __init__(self, what: str, items: Mapping[str, T]) -> None:
        super().__init__(items)
        self._what = what

    def __missing__(self, name: str) -> T:
        raise unknown_name(self._what, name, self)
