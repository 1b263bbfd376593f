"""The flags and numbers in the cells of a table, as people and spreadsheets spell them."""

import re
from collections.abc import Sequence

NO_VALUE = re.compile(r"|n/?a|null|none|[+-]?nan|<na>|#[a-z0/]+[!?]?", re.IGNORECASE)

# Spreadsheets save TRUE and FALSE in their user's language.
_FLAG_WORDS = {
    **dict.fromkeys(["true", "yes", "wahr", "vrai", "verdadero", "vero", "verdadeiro"], True),
    **dict.fromkeys(["false", "no", "falsch", "faux", "falso"], False),
}
_DIGIT_FLAGS = {"1": True, "1.0": True, "0": False, "0.0": False}
# These could be anything, so they count only in a column that is known to hold flags.
_LOOSE_FLAGS = {
    **dict.fromkeys(["t", "y", "on", "success", "succeeded", "pass", "passed"], True),
    **dict.fromkeys(["f", "n", "off", "failure", "fail", "failed"], False),
}
_FLAGS = _FLAG_WORDS | _DIGIT_FLAGS
_ALL_FLAGS = _FLAGS | _LOOSE_FLAGS
_SPACERS = " '\u00a0\u202f\u2019"  # They group digits under either decimal mark.


def _number_pattern(mark: str, grouping: str) -> re.Pattern[str]:
    integer = rf"[1-9][0-9]{{0,2}}(?:[{grouping}][0-9]{{3}})+|[0-9]{{1,400}}"
    digits = rf"(?:{integer})(?:[{mark}][0-9]*)?|[{mark}][0-9]+"
    return re.compile(rf"[+\u2212-]?(?:(?:{digits})(?:e[+-]?[0-9]+)?|inf|infinity)", re.I | re.A)


_GROUPING = {".": "," + _SPACERS, ",": "." + _SPACERS}
_NUMBERS = {mark: _number_pattern(mark, grouping) for mark, grouping in _GROUPING.items()}
_TO_PYTHON = {
    mark: str.maketrans({mark: ".", "\u2212": "-", **dict.fromkeys(grouping)})
    for mark, grouping in _GROUPING.items()
}


def flag(cell: str, *, loose: bool = False) -> bool | None:
    """Return the flag that a cell spells, or None. With `loose`, words like `n` or `fail` count."""
    return (_ALL_FLAGS if loose else _FLAGS).get(cell.lower())


def are_mostly_flags(cells: Sequence[str]) -> bool:
    """Return whether a column is meant as flags. One of numbers alone is not, even 0 and 1."""
    words = {cell.lower() for cell in cells}
    if words in ({"y", "n"}, {"t", "f"}):
        return True
    count = sum(flag(cell) is not None for cell in cells)
    if not words.isdisjoint(_FLAG_WORDS):
        return 2 * count >= len(cells)
    others = words - _DIGIT_FLAGS.keys()
    return 2 * count > len(cells) and bool(others) and not any(map(is_number, others))


def number(cell: str, mark: str) -> str | None:
    """Return a cell as Python spells the number, if it is one with this decimal mark."""
    return cell.translate(_TO_PYTHON[mark]) if _NUMBERS[mark].fullmatch(cell) else None


def is_number(cell: str) -> bool:
    """Return whether a cell is a number under either decimal mark."""
    return any(pattern.fullmatch(cell) for pattern in _NUMBERS.values())


def proves_mark(cell: str, mark: str) -> bool:
    """Return whether a cell is a number under this decimal mark only, as `0,5` is for a comma."""
    other = "," if mark == "." else "."
    return mark in cell and number(cell, mark) is not None and number(cell, other) is None
