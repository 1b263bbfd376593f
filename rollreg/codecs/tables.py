"""CSV files as people and spreadsheets save them."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from rollreg.errors import DataError, FaultList
from rollreg.sources.source import Source

_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 100
_WHOLE = re.compile(r"([+-]?(?:0|[1-9][0-9]{0,400}))(?:[.,]0{1,2}|[.,]0{4,})?")
_NO_VALUE = re.compile(r"|n/?a|null|none|#[a-z0/]+[!?]?", re.IGNORECASE)
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")
_DECIMAL = re.compile(
    r"[+-]?(?:(?:0|[1-9][0-9]*)(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?|nan|NaN|-?inf"
)


class TableRow(NamedTuple):
    """Holds one row of a table.

    Attributes:
        number: The row's place in the file, counted from 1 as a spreadsheet shows it.
        cells: The row's value in each column, by the column's name.
    """

    number: int
    cells: dict[str, Any]


def read_table(
    source: Source, required: Collection[str], *, text: Collection[str] = ()
) -> list[TableRow]:
    """Read a CSV file, whatever its encoding, delimiter and line ends.

    Column names are put in lower case, with `_` for spaces. Cells are stripped. A column whose
    cells are all booleans, whole numbers or decimals gets that type, with None where one is empty
    or stands for no value, like `n/a` or `#DIV/0!`.

    Args:
        source: The file.
        required: The header is the first row with these names. Rows above it are ignored.
        text: Columns that stay text, whatever they look like.

    Returns:
        The rows below the header, without empty rows and without repeats of the header.

    Raises:
        DataError: The file is not text or not CSV, has no such header, or has a row with more
            cells than the header. The message gives the row's number.
    """
    content = read_text(source)
    delimiter, header_row, names = _find_header(content, required, source)
    rows, faults = [], FaultList()
    for number, cells in islice(_rows(content, delimiter, source), header_row, None):
        if any(cells[len(names) :]):
            with faults.catch():
                raise DataError(f"row {number} has more cells than the header has names", source)
        elif any(cells) and list(map(_column_name, cells)) != names:
            padded = cells + [""] * len(names)
            rows.append(TableRow(number, {n: c for n, c in zip(names, padded, strict=False) if n}))
    faults.raise_if_any()
    for name in set(filter(None, names)) - set(text):
        values = _typed([row.cells[name] for row in rows], delimiter)
        for row, value in zip(rows, values, strict=True):
            row.cells[name] = value
    return rows


def read_text(source: Source) -> str:
    """Return the file's text, without a byte order mark or DOS's mark for the end of a file."""
    import chardet

    data = source.read_bytes()
    guess = chardet.detect(data, max_bytes=len(data) or 1, include_encodings=_ENCODINGS)
    try:
        return data.decode(guess["encoding"] or "utf-8").lstrip("\ufeff").rstrip("\x1a")
    except UnicodeDecodeError as error:
        raise DataError("expected text in UTF-8, UTF-16 or Windows-1252", source) from error


def _rows(content: str, delimiter: str, source: Source) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's number and its stripped cells."""
    number = 0
    # The extra line shows whether a quote was left open, which would swallow the rows after it.
    lines = io.StringIO(content + "\n\n", newline=None)
    cells: list[str] = []
    try:
        for number, cells in enumerate(
            csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1
        ):
            yield number, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise DataError(f"row {number + 1} is not valid CSV: {error}", source) from error
    if cells:
        raise DataError(f"row {number} opens a quote that is never closed", source)


def _column_name(cell: str) -> str:
    return "_".join(cell.lower().split())


def _find_header(
    content: str, required: Collection[str], source: Source
) -> tuple[str, int, list[str]]:
    """Return the delimiter, the number of the header's row, and the names of the columns."""
    for delimiter in _DELIMITERS:
        for number, names in _candidate_headers(content, delimiter, source):
            if set(required) <= set(names):
                if repeated := [name for name, n in Counter(names).items() if name and n > 1]:
                    raise DataError(f"row {number} names the column {repeated[0]!r} twice", source)
                return delimiter, number, names
    raise DataError(f"expected a header row with the columns {', '.join(required)}", source)


def _candidate_headers(
    content: str, delimiter: str, source: Source
) -> Iterator[tuple[int, list[str]]]:
    with suppress(DataError):  # A wrong delimiter can make the text invalid.
        for number, cells in islice(_rows(content, delimiter, source), _MAX_TITLE_ROWS):
            yield number, list(map(_column_name, cells))


def _typed(cells: Sequence[str], delimiter: str) -> list[Any]:
    """Return a column's cells as the first of bool, int and float that fits all, or as text."""
    # Semicolons go with decimal commas. Otherwise "1,234" alone could be either, and stays text.
    decimal_comma = delimiter == ";" or any("," in c and not _GROUPED.fullmatch(c) for c in cells)

    def boolean(cell: str) -> bool | None:
        return {"true": True, "false": False}.get(cell.lower())

    def whole(cell: str) -> int | None:
        # Three zeros are left out of the pattern, since "1.000" and "1,000" can mean a thousand.
        match = _WHOLE.fullmatch(cell)
        return int(match[1]) if match else None

    def decimal(cell: str) -> float | None:
        cell = cell.replace(",", ".") if decimal_comma else cell
        return float(cell) if _DECIMAL.fullmatch(cell) else None

    parsers: list[Callable[[str], Any]] = [boolean, whole, decimal]
    # If one "n/a" made a column text, its every "False" would count as true.
    given = [cell for cell in cells if not _NO_VALUE.fullmatch(cell)]
    for parse in parsers:
        if given and all(parse(cell) is not None for cell in given):
            return [parse(cell) for cell in cells]
    return list(cells)
