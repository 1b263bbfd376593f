"""Changing one table of a TOML file, and leaving every other line and every comment as it is.

Editing with tomlkit drops the comment above the next table, mixes line ends, and gives wrong values
in a file with dotted keys. So it only renders the new table, and `tomli` finds the old lines.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import tomli

Keys = tuple[str, ...]


def with_table(text: str, keys: Keys, table: Mapping[str, Any] | None) -> str:
    """Return TOML text with the table at `keys` set to `table`, or removed if that is None.

    Raises:
        ValueError: TOML cannot hold the table, or the text has it within an inline table.
    """
    newline = "\r\n" if "\r\n" in text else "\n"
    text += newline if text and not text.endswith("\n") else ""
    new = "" if table is None else _rendered(keys, table).replace("\n", newline)
    kept = []
    for statement, place, is_header in _statements(text):
        if place[: len(keys)] != keys:
            kept.append(statement)
            continue
        kept.append(_comment(statement))
        if is_header:
            kept.append(new)
            new = ""
    spaced = not new or not kept or not kept[-1].strip()
    result = "".join([*kept, "" if spaced else newline, new])
    found = tomli.loads(result)
    for key in keys[:-1]:
        found = found.get(key, {})
    if (keys[-1] in found) != (table is not None):
        raise ValueError("it is within an inline table")
    return result


def _rendered(keys: Keys, table: Mapping[str, Any]) -> str:
    import tomlkit

    def inline(value: Any) -> str:
        (holder := tomlkit.array()).append(value)  # Within an array, tables are inline.
        return holder.as_string()[1:-1]

    lines = [f"[{'.'.join(tomlkit.key(key).as_string() for key in keys)}]"]
    lines += (f"{tomlkit.key(key).as_string()} = {inline(value)}" for key, value in table.items())
    return "\n".join([*lines, ""])


def _parsed(text: str) -> dict[str, Any] | None:
    try:
        return tomli.loads(text)
    except tomli.TOMLDecodeError:
        return None


def _statements(text: str) -> Iterator[tuple[str, Keys, bool]]:
    """Yield each run of lines that parses alone, the keys it sets, and whether it is a header."""
    header: Keys = ()
    statement = ""
    for line in text.split("\n")[:-1]:
        statement += f"{line}\n"
        if (value := _parsed(statement)) is None:
            continue
        keys: Keys = ()
        while isinstance(value, dict) and len(value) == 1:
            ((key, value),) = value.items()
            keys += (key,)
        if statement.lstrip().startswith("["):
            yield statement, (header := keys), True
        else:
            yield statement, header + keys if keys else (), False
        statement = ""


def _comment(statement: str) -> str:
    """Return the comment that ends a statement, as a line of its own."""
    marks = (at for at, character in enumerate(statement) if character == "#")
    return next((statement[at:] for at in marks if _parsed(statement[:at]) is not None), "")
