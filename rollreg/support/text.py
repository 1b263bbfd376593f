"""Showing text from users' files, so that a terminal does not obey it."""

import re

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(value: object) -> str:
    """Return a value as text on one line, with control characters spelt out."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(value))
