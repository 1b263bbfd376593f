"""Checking and showing numbers."""

from typing import Any

from rollreg.errors import UsageError


def whole_number(name: str, value: Any, minimum: int | None = 0) -> int:
    """Return an argument as an int. `1e4` is accepted; `1.5`, `True` and `"3"` are not."""
    try:
        whole = not isinstance(value, bool) and int(value) == value
    except (TypeError, ValueError, OverflowError):
        whole = False
    if not whole or (minimum is not None and value < minimum):
        bound = "" if minimum is None else f" of at least {minimum}"
        raise UsageError(f"{name} must be a whole number{bound}, not {value!r}")
    return int(value)


def size_text(count: float) -> str:
    """A number of bytes as people read it, such as `1.5 GB`."""
    for unit in ("B", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.{0 if unit == 'B' else 1}f} {unit}"
        count /= 1000
    return f"{count:.1f} TB"
