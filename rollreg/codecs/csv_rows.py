"""Splitting a CSV file into rows, and finding its delimiter and header."""

import csv
import io
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from statistics import median_high
from typing import NamedTuple

from rollreg.codecs.cells import is_number
from rollreg.errors import DataError
from rollreg.sources.source import Source

_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 100
_ROWS_SAMPLED = 5

Row = tuple[int, list[str]]


class Header(NamedTuple):
    """A table's delimiter, the number of its header's row, and the names of its columns."""

    delimiter: str
    row: int
    names: list[str]


def read_text(source: Source) -> str:
    """Return the file's text, without a byte order mark or DOS's mark for the end of a file."""
    import chardet

    data = source.read_bytes()
    guess = chardet.detect(data, max_bytes=len(data) or 1, include_encodings=_ENCODINGS)
    try:
        return data.decode(guess["encoding"] or "utf-8").lstrip("\ufeff").rstrip("\x1a")
    except UnicodeDecodeError as error:
        raise DataError("expected text in UTF-8, UTF-16 or Windows-1252", source) from error


def split_rows(content: str, delimiter: str, source: Source) -> Iterator[Row]:
    """Yield each row's number and its stripped cells."""
    number = 0
    # The extra line shows whether a quote was left open, which would swallow the rows after it.
    lines = io.StringIO(content + "\n\n", newline=None)
    cells: list[str] = []
    try:
        for number, cells in enumerate(
            csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1
        ):
            yield number, list(map(str.strip, cells))
    except csv.Error as error:
        raise DataError(f"row {number + 1} is not valid CSV: {error}", source) from error
    if cells:
        raise DataError(f"row {number} opens a quote that is never closed", source)


def column_names(cells: list[str]) -> list[str]:
    """Return a header's cells in lower case, with `_` for spaces. numpy puts `# ` before them."""
    return ["_".join(cell.removeprefix("# ").lower().split()) for cell in cells]


def find_header(content: str, required: Collection[str], source: Source) -> Header:
    """Return the first row with the required names, or without any, the one above the data."""
    headers: dict[tuple[int, ...], Header | None] = {}
    for delimiter in _DELIMITERS:
        rows: list[Row] = []
        with suppress(DataError):  # A wrong delimiter can make the text invalid.
            for row in islice(split_rows(content, delimiter, source), _MAX_TITLE_ROWS):
                rows += [row] if any(row[1]) else []
        data = [cells for _, cells in rows[len(rows) // 2 :][-_ROWS_SAMPLED:]] or [[]]
        width = median_high(sum(map(bool, cells)) for cells in data)
        numbers = median_high(sum(map(is_number, cells)) for cells in data)
        candidates = rows if required else _rows_like_a_header(rows, width, numbers)
        found = (Header(delimiter, number, column_names(cells)) for number, cells in candidates)
        header = next((header for header in found if set(required) <= set(header.names)), None)
        if required and header:
            return header
        # A decimal comma also separates numbers, so a comma loses a tie.
        headers.setdefault((numbers, numbers > 0 and width > 1 and delimiter != ",", width), header)
    # The right delimiter is the one that separates the most numbers, or else the most cells.
    if header := headers[max(headers)]:
        return header
    wanted = f"the columns {', '.join(required)}" if required else "the names of the columns"
    raise DataError(f"expected a header row with {wanted}", source)


def supplied_header(content: str, names: Sequence[str], source: Source) -> Header:
    """Return the header for a table that has none, with the delimiter that fits these names."""
    for delimiter in _DELIMITERS:
        with suppress(DataError):
            rows = (cells for _, cells in split_rows(content, delimiter, source) if any(cells))
            if len(next(rows, ())) == len(names):
                return Header(delimiter, 0, column_names(list(names)))
    raise DataError(f"expected {len(names)} cells in the first row, one for each name", source)


def _rows_like_a_header(rows: list[Row], width: int, numbers: int) -> Iterator[Row]:
    """Yield the rows that are as wide as the data, with fewer numbers. A title is narrower."""
    for number, cells in rows:
        # pandas leaves its index, which comes first, without a name.
        if sum(map(bool, cells)) + (not cells[0]) >= width:
            if sum(map(is_number, cells)) >= max(numbers, 1):
                return
            yield number, cells
