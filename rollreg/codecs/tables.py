"""CSV files as people and spreadsheets save them."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from rollreg.codecs import cells as spelling
from rollreg.codecs.csv_rows import (
    column_names,
    find_header,
    read_text,
    split_rows,
    supplied_header,
)
from rollreg.errors import DataError, FaultList
from rollreg.roles.guessing import usual_role
from rollreg.roles.vocabulary import ENDS
from rollreg.sources.source import Source
from rollreg.spec import Array

_FLAG_ROLES = (*ENDS, "success", "first", "last")
_MAX_CELLS = 50_000_000
_INTEGER = re.compile(r"([+-]?[0-9]+)(?:\.0*)?")
_LEADING_ZERO = re.compile(r"[+-]?0[0-9]")
_UNLIKE_PYTHON = re.compile(r"[^0-9.eE+-]")


class TableRow(NamedTuple):
    """Holds one row of a table.

    Attributes:
        number: The row's place in the file, counted from 1 as a spreadsheet shows it.
        cells: The row's value in each column, by the column's name.
    """

    number: int
    cells: dict[str, Any]


class Table:
    """Read a CSV file by columns, whatever its encoding, delimiter and line ends.

    Titles above the header, empty rows and repeats of the header are left out.

    Args:
        source: The file.
        required: The header is the first row with these names. Without any, it is the first that
            is as wide as the data and has fewer numbers.
        header: The names of the columns, for a file that has no header.

    Attributes:
        columns: The stripped cells of each column that has a name. Names are in lower case, with
            `_` for spaces.
        rows: Each row's place in the file, counted from 1 as a spreadsheet shows it.
        short_rows: Those of `rows` that end before the last column. They are filled with "".
        unnamed: The places, from 1, of the columns that have cells but no name.

    Raises:
        DataError: The file is not text or not CSV, has no such header, or has a row with more
            cells than the header. The message gives the row's number.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("log.csv").write_text("Time;Done\\n0,5;no\\n1.200,5;yes")
        >>> table = rr.codecs.Table(rr.locate("log.csv"))
        >>> table.values("time"), table.values("done")
        ([0.5, 1200.5], [False, True])
    """

    def __init__(
        self, source: Source, required: Collection[str] = (), *, header: Sequence[str] = ()
    ) -> None:
        content = read_text(source)
        found = (
            supplied_header(content, header, source)
            if any(header)
            else find_header(content, required, source)
        )
        self._source, (self._delimiter, header_row, names) = source, found
        if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
            raise DataError(f"row {header_row} names the column {repeated[0]!r} twice", source)
        self.rows: list[int] = []
        self.short_rows: list[int] = []
        rows, faults = list[list[str]](), FaultList()
        last = max(i for i, name in enumerate(names) if name)
        for number, cells in islice(split_rows(content, self._delimiter, source), header_row, None):
            if any(cells[len(names) :]):
                problem = f"row {number} has more cells than the header has names"
                faults += DataError(problem, source).faults
            elif any(cells) and not _repeats(cells, names, last):
                if len(rows) * len(names) > _MAX_CELLS:
                    raise DataError(f"has over {_MAX_CELLS:,} cells, which is the limit", source)
                self.rows.append(number)
                self.short_rows += [number] * (len(cells) <= last)
                rows.append(cells + [""] * (len(names) - len(cells)))
        faults.raise_if_any()
        columns = list(zip(*rows, strict=False)) or [()] * len(names)
        named = list(zip(names, columns, strict=False))
        self.columns: dict[str, Sequence[str]] = {name: cells for name, cells in named if name}
        self.unnamed = [i for i, (name, cells) in enumerate(named, 1) if not name and any(cells)]

    def values(self, name: str) -> list[Any]:
        """Return a column as flags, integers or floats if all its cells are that, or else as text.

        Flags are words like `true` and `no`. Numbers may have a decimal comma or grouped digits,
        but `007` is text. Among flags and numbers, a cell that is empty or stands for no value,
        like `n/a` or `#DIV/0!`, is None. So is `nan`, except among numbers other than 0 and 1.

        Raises:
            DataError: It is a column of flags, but one cell is none. As text, `"False"` is true.
        """
        cells = self.columns[name]
        if (flags := self._flags(name)) is not None:
            return flags
        numbers = self._numbers(cells)
        if numbers is None or any(map(_LEADING_ZERO.match, cells)):
            return list(cells)
        given = [number for number in numbers if number]
        has_nan = any(cell.lower().endswith("nan") for cell in cells)
        if all(map(_INTEGER.fullmatch, given)) and not (
            has_nan and set(map(float, given)) - {0, 1}
        ):
            return [int(number.partition(".")[0]) if number else None for number in numbers]
        return [
            float(number) if number else math.nan if cell.lower().endswith("nan") else None
            for number, cell in zip(numbers, cells, strict=True)
        ]

    def array(self, name: str) -> Array:
        """Return a column as bool, int64 or float64, or as text in an array of objects.

        A number without a value is NaN, and a flag without one is false.

        Raises:
            DataError: Most of its cells are flags or numbers, but one is not, or is ambiguous.
        """
        cells = self.columns[name]
        if not self._has_decimal_commas and not _UNLIKE_PYTHON.search("".join(cells)):
            with suppress(ValueError):  # The usual case needs no look at each cell.
                return _number_array(cells)
        if (flags := self._flags(name)) is not None:
            return np.array(list(map(bool, flags)))
        if (numbers := self._numbers(cells)) is not None:
            return _number_array([number or "nan" for number in numbers])
        given = self._given(name)
        if not given:
            return np.full(len(cells), np.nan)
        if 2 * sum(spelling.is_number(cell) for _, cell in given) <= len(given):
            return np.array(cells, object)
        for row, cell in given:
            if not spelling.is_number(cell):
                raise self._spoiled(
                    name, row, cell, "is no number, unlike the column's other cells"
                )
        row, cell = next((row, cell) for row, cell in given if "," in cell)
        raise self._spoiled(name, row, cell, "has a comma that may mark decimals or thousands")

    def _given(self, name: str) -> list[tuple[int, str]]:
        """Return the row and the cell of each value that a column has."""
        pairs = zip(self.rows, self.columns[name], strict=True)
        return [(row, cell) for row, cell in pairs if not spelling.NO_VALUE.fullmatch(cell)]

    def _flags(self, name: str) -> list[bool | None] | None:
        """Return a column as flags, or None if it is not meant as flags."""
        given = self._given(name)
        cells = [cell for _, cell in given]
        named_so = usual_role(name) in _FLAG_ROLES and not all(map(spelling.is_number, cells))
        some_fit = any(spelling.flag(cell, loose=True) is not None for cell in cells)
        if not (named_so and some_fit) and not spelling.are_mostly_flags(cells):
            return None
        for row, cell in given:
            if spelling.flag(cell, loose=True) is None:
                raise self._spoiled(name, row, cell, "is neither true nor false, unlike the others")
        return [spelling.flag(cell, loose=True) for cell in self.columns[name]]

    def _numbers(self, cells: Sequence[str]) -> list[str | None] | None:
        """Return each cell as Python spells the number, or None if they are not all numbers."""
        given = [cell for cell in cells if not spelling.NO_VALUE.fullmatch(cell)]
        marks = [mark for mark in ".," if all(spelling.number(cell, mark) for cell in given)]
        if len(marks) == 2:  # Cells like `1.234` or `1,234` follow the rest of the file.
            marks = self._file_marks(has_comma=any("," in cell for cell in given))
        if not given or len(marks) != 1:
            return None
        return [spelling.number(cell, marks[0]) for cell in cells]

    def _file_marks(self, has_comma: bool) -> list[str]:
        """Return the decimal marks that are plausible for a column that fits both."""
        if not has_comma and not self._has_decimal_commas:
            return ["."]
        has_points = any(spelling.proves_mark(cell, ".") for cell in chain(*self.columns.values()))
        if has_points != self._has_decimal_commas:
            return ["." if has_points else ","]
        return ["."] if not has_comma else [","] if self._delimiter == ";" else [".", ","]

    @cached_property
    def _has_decimal_commas(self) -> bool:
        columns = (cells for cells in self.columns.values() if "," in "".join(cells))
        return any(spelling.proves_mark(cell, ",") for cell in chain(*columns))

    def _spoiled(self, name: str, row: int, cell: str, problem: str) -> DataError:
        return DataError(f"row {row}: {cell[:80]!r} in the column {name!r} {problem}", self._source)


def _repeats(cells: list[str], names: list[str], probe: int) -> bool:
    """Return whether a row repeats the header. One cell rules out most rows."""
    first = "".join(cells[probe : probe + 1])[:1].lower()
    return first in (names[probe][0], "#") and column_names(cells) == names


def _number_array(numbers: Sequence[str]) -> Array:
    with suppress(ValueError, OverflowError):
        return np.array(list(map(int, numbers)), np.int64)
    return np.array(list(map(float, numbers)))


def read_table(
    source: Source, required: Collection[str], *, text: Collection[str] = ()
) -> list[TableRow]:
    """Read a CSV file by rows. Each column has the values that `Table.values` gives.

    Args:
        source: The file.
        required: The header is the first row with these names. Rows above it are ignored.
        text: Columns that stay text, whatever they look like.

    Raises:
        DataError: As for `Table` and `Table.values`.
    """
    table = Table(source, required)
    columns = {n: cells if n in text else table.values(n) for n, cells in table.columns.items()}
    return [
        TableRow(number, {name: values[i] for name, values in columns.items()})
        for i, number in enumerate(table.rows)
    ]
