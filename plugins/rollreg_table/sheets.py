"""Reading one CSV file, or one file of JSON lines, into arrays."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import rollreg as rr
from rollreg.codecs import Table, is_data_fault
from rollreg_table.listing import JSON_LINES, has_suffix

MAX_BYTES, MAX_CELLS = 256 << 20, 50_000_000
_PANDAS_INDEX = "unnamed:_0"
_ODD_NUMBER = re.compile(r"(?![+-]?[0-9.]+$)\W*\d[\W\d]*")
_PYTHON_LIST = re.compile(
    r"(?!\([\d.]+\)$)(?:array\(|tensor\()?[\[(][-+\d.eE,\s\[\]nainf]*[\])]\)?"
)


@dataclass
class Sheet:
    """The content of one table.

    Attributes:
        file: Where it is.
        path: Its path from the dataset's root, without the suffix.
        columns: An array (rows, ...) for each column.
        empty_flags: For some columns of flags, which cells have no value.
        rows: Each row's number in the file, for messages.
        meta: What a first line of JSON says about the whole file.
        unread: The reason for each column that cannot be an array.
        cut_row: The number of a last row that was left out, since the file ends within it.
        error: Why the table cannot be used.
    """

    file: rr.Source
    path: str
    columns: dict[str, rr.Array] = field(default_factory=dict)
    empty_flags: dict[str, rr.Array] = field(default_factory=dict)
    rows: Sequence[int] = ()
    meta: dict[str, Any] = field(default_factory=dict)
    unread: dict[str, str] = field(default_factory=dict)
    cut_row: int | None = None
    error: rr.DataError | None = None


def read_sheet(
    file: rr.Source, root: rr.Source, ignore: Collection[str], header: Sequence[str]
) -> Sheet:
    """Read a table without the columns in `ignore`. Its faults go into `Sheet.error`."""
    sheet = Sheet(file, file.relative_to(root).removesuffix(file.suffix))
    try:
        if file.size > MAX_BYTES:
            raise rr.DataError(f"is over {MAX_BYTES >> 20} MiB, the limit for a table", file)
        if has_suffix(file, JSON_LINES):
            _read_json_lines(sheet, ignore)
        else:
            _read_csv(sheet, ignore, header)
        if not sheet.rows or not sheet.columns:
            raise rr.DataError("expected a row for each step, found none", file)
        for name in [name for name, array in sheet.columns.items() if array.dtype == object]:
            sheet.columns[name] = _unquoted(sheet, name)
    except rr.DataError as error:
        if not is_data_fault(error):
            raise
        sheet.error = rr.DataError.of(*error.faults)  # Without the traceback, which holds the text.
    return sheet


def _unquoted(sheet: Sheet, name: str) -> rr.Array:
    """Return a column of text as numbers, if its name and its cells both say that it is that."""
    texts, role = sheet.columns[name], rr.Roles.usual(name.rstrip("0123456789_"))
    if role in ("action", "state", "reward", "time"):
        with suppress(ValueError):
            return texts.astype(np.float64)
    if role in ("action", "state", "reward"):
        for row, cell in zip(sheet.rows, texts.reshape(len(texts), -1)[:, 0], strict=True):
            if _ODD_NUMBER.fullmatch(cell):
                problem = f"row {row}: {cell[:80]!r} in the column {name!r} is no plain number"
                raise rr.DataError(f"{problem}. Correct it, or pass ignore={name!r}", sheet.file)
    return texts


def _read_csv(sheet: Sheet, ignore: Collection[str], header: Sequence[str]) -> None:
    try:
        table = Table(sheet.file, header=header)
    except rr.DataError as error:
        if not (problem := error.faults[0].message).startswith("expected a header"):
            raise
        advice = 'If it has none, name them with header="a,b,c"'
        raise rr.DataError(f"{problem}. {advice}", sheet.file) from error
    if table.short_rows and table.short_rows == table.rows[-1:]:
        sheet.cut_row = table.rows.pop()
        table.columns = {name: cells[:-1] for name, cells in table.columns.items()}
    elif table.short_rows:
        raise rr.DataError(f"row {table.short_rows[0]} has fewer cells than the header", sheet.file)
    sheet.rows = table.rows
    for place in set(table.unnamed) - {1}:  # pandas writes its index first, without a name.
        sheet.unread[f"column {place}"] = "it has no name in the header"
    for name in table.columns:
        if name in ignore or name == _PANDAS_INDEX:
            continue
        try:
            array = table.array(name)
        except rr.DataError as error:
            advice = f"Correct it, or leave the column out with ignore={name!r}"
            raise rr.DataError(f"{error.faults[0].message}. {advice}", sheet.file) from error
        if array.dtype == object and (lists := _parsed_lists(array.tolist())):
            _add_values(sheet, name, lists)
        else:
            sheet.columns[name] = array
        if array.dtype == bool:
            sheet.empty_flags[name] = np.array([flag is None for flag in table.values(name)])


def _parsed_lists(cells: Sequence[str]) -> list[Any] | None:
    """Return cells like `[1, 2]` or numpy's `[1. 2.]` as lists, or None unless all are such."""
    if not all(_PYTHON_LIST.fullmatch(cell) for cell in cells if cell):
        return None
    with suppress(ValueError, RecursionError):
        return [_parsed_list(cell) if cell else None for cell in cells]
    return None


def _parsed_list(cell: str) -> Any:
    if cell.count("[") > 1:
        return json.loads(cell)
    items = re.split(r"[\s,]+", cell.partition("[" if "[" in cell else "(")[2].strip(" ,])"))
    return [int(item) if item.lstrip("+-").isdigit() else float(item) for item in items if item]


def _read_json_lines(sheet: Sheet, ignore: Collection[str]) -> None:
    data = sheet.file.read_bytes()
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeError as error:
        raise rr.DataError(f"expected JSON in UTF-8 or UTF-16: {error}", sheet.file) from error
    lines = re.split(r"\r\n?|\n", text.rstrip("\x1a"))
    records: dict[int, dict[str, Any]] = {}
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                records[number] = dict(_flattened(json.loads(line)))
        except (ValueError, RecursionError, AttributeError) as error:
            if number < len(lines) or not records:
                problem = f"row {number} is not a JSON object: {error}"
                raise rr.DataError(problem, sheet.file) from error
            sheet.cut_row = number
    steps, sheet.rows = list(records.values()), list(records)
    if len(steps) > 2 and 2 * len(steps[0].keys() & steps[1].keys()) < len(steps[1]):
        sheet.meta, sheet.rows = steps.pop(0), sheet.rows[1:]
    names = dict.fromkeys(name for step in steps for name in step if name not in ignore)
    _require_few_cells(len(names) * len(steps), sheet)
    for name in names:
        _add_values(sheet, name, [step.get(name) for step in steps])


def _flattened(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}/")
        else:
            yield prefix + key, value


def _add_values(sheet: Sheet, name: str, values: list[Any]) -> None:
    """Add a column of JSON values, or say why they make no array. None stands for no value."""
    first = next((value for value in values if value is not None), None)
    try:
        blank = np.full(np.array(first, object).shape, None)
        _require_few_cells(blank.size * len(values), sheet)
        filler = blank.tolist()
        array = _typed(cells := np.array([filler if v is None else v for v in values], object))
    except (ValueError, OverflowError):
        array = None
    if array is not None:
        sheet.columns[name] = array
        if array.dtype == bool:
            sheet.empty_flags[name] = np.isnan(cells.astype(float))
        return
    pairs = zip(sheet.rows, values, strict=True)
    row = next((n for n, value in pairs if value is not None and not _alike(value, first)), None)
    problem = f"row {row} differs in length or type from the first" if row else "it is no array"
    if rr.Roles.usual(name) in ("action", "state", "reward"):
        advice = f"Correct it, or leave it out with ignore={name!r}"
        raise rr.DataError(f"in the column {name!r}, {problem}. {advice}", sheet.file)
    sheet.unread[name] = f"in {sheet.file.name}, {problem}"


def _typed(cells: rr.Array) -> rr.Array | None:
    """Return an array of objects as flags, numbers or text, or None if it has a mix."""
    types = set(map(type, cells.flat))
    given = types - {type(None)}
    if given == {str}:
        return np.where(cells.astype(bool), cells, "")
    if given == {bool} or types == {int}:
        return cells.astype(bool if given == {bool} else np.int64)
    return cells.astype(np.float64) if given <= {bool, int, float} else None


def _alike(a: Any, b: Any) -> bool:
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b)
    return isinstance(a, str) == isinstance(b, str) and isinstance(a, list) == isinstance(b, list)


def _require_few_cells(count: int, sheet: Sheet) -> None:
    if count > MAX_CELLS:
        raise rr.DataError(f"has over {MAX_CELLS:,} cells, which is the limit", sheet.file)
