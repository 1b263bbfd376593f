"""Dividing tables into episodes."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

import rollreg as rr
from rollreg.codecs import read_json
from rollreg.support import unknown_name
from rollreg_table import clock
from rollreg_table.sheets import Sheet

_EPISODE = re.compile(
    r"(episode|ep|traj|trajectory|demo|rollout|trial)(_?(id|idx|index|num|number|name|no))?",
    re.IGNORECASE,
)
_METADATA_FILES = ("meta.json", "metadata.json", "info.json")
_MAX_METADATA_BYTES = 1 << 20


class Episode(NamedTuple):
    """Some rows of a table. A table that cannot be used is one episode without rows.

    Attributes:
        id: Its name.
        sheet: Its table.
        rows: The positions of its steps among the table's rows.
        value: What the column of episodes has for it, if the table has several.
    """

    id: str
    sheet: Sheet
    rows: rr.Rows
    value: str | None = None


def find_episodes(sheets: Sequence[Sheet], column: str | None) -> list[Episode]:
    """Return the episodes of all tables, divided by a column and wherever their clocks restart."""
    names = next((sheet.columns for sheet in sheets if not sheet.error), {})
    if column is None:
        column = next((n for n, a in names.items() if _EPISODE.fullmatch(n) and a.ndim == 1), None)
    elif column not in names or names[column].ndim != 1:
        raise unknown_name("column", column, (name for name in names if names[name].ndim == 1))
    episodes = []
    for sheet, name in zip(sheets, _sheet_names(sheets), strict=True):
        try:
            pieces = [] if sheet.error else list(_divide(sheet, column))
        except rr.DataError as error:
            sheet.error, pieces = error, []
        if len(pieces) < 2:
            episodes.append(Episode(name, sheet, pieces[0][1] if pieces else np.arange(0)))
            continue
        uses, seen = Counter(value for value, _ in pieces), Counter[str | None]()
        for value, rows in pieces:
            parts = [name if len(sheets) > 1 else None, value]
            parts += [str(seen[value])] * (uses[value] > 1)
            seen[value] += 1
            episodes.append(Episode("/".join(filter(None, parts)), sheet, rows, value))
    return episodes


def _sheet_names(sheets: Sequence[Sheet]) -> list[str]:
    """Return each table's path, without its file's name if the folders tell them apart."""
    folders = [sheet.path.rpartition("/")[0] for sheet in sheets]
    has_one_name = len({sheet.file.stem for sheet in sheets}) == 1
    if has_one_name and all(folders) and len(set(folders)) == len(folders):
        return folders
    return [sheet.path for sheet in sheets]


def _divide(sheet: Sheet, column: str | None) -> Iterator[tuple[str | None, rr.Rows]]:
    """Yield the value of the column and the rows for each episode of a table."""
    times = clock.find_clock(sheet.columns)
    clocks = [times.seconds] if times else []
    clocks += (
        array
        for name, array in sheet.columns.items()
        if clock.is_clock(name) and array.ndim == 1 and array.dtype.kind in "if"
    )
    for value, rows in _by_value(sheet, column) if column else [(None, np.arange(len(sheet.rows)))]:
        if times and 3 * (back := np.diff(times.seconds[rows]) < 0).sum() > max(len(rows), 6):
            row = sheet.rows[rows[back.argmax() + 1]]
            problem = f"its rows are not in the order of time: {times.field} goes back in row {row}"
            raise rr.DataError(
                f"{problem}. Sort them, or name a column with episode_column=", sheet.file
            )
        bounds = [0, *clock.restarts(values[rows] for values in clocks), len(rows)]
        yield from ((value, rows[start:stop]) for start, stop in pairwise(bounds))


def _by_value(sheet: Sheet, column: str) -> list[tuple[str | None, rr.Rows]]:
    """Return each run of one value. The rows of parallel environments are gathered instead."""
    cells = sheet.columns[column].tolist()
    for row, cell in zip(sheet.rows, cells, strict=True):
        if cell == "" or (isinstance(cell, float) and np.isnan(cell)):
            raise rr.DataError(f"row {row} has no value in the column {column!r}", sheet.file)
    numbers: dict[Any, int] = {}
    codes = np.array([numbers.setdefault(cell, len(numbers)) for cell in cells])
    is_interleaved = 2 * np.count_nonzero(np.diff(codes)) > len(codes)
    rows = codes.argsort(kind="stable") if is_interleaved else np.arange(len(codes))
    runs = np.split(rows, np.flatnonzero(np.diff(codes[rows])) + 1)
    return [(str(cells[run[0]]).removesuffix(".0"), run) for run in runs]


def metadata_beside(sheet: Sheet, has_own_folder: bool) -> dict[str, Any]:
    """Return what a JSON file of the table's name, or a `meta.json` in its own folder, holds."""
    for name in (f"{sheet.file.stem}.json", *_METADATA_FILES * has_own_folder):
        file = sheet.file.parent / name
        if file.is_file() and file.size <= _MAX_METADATA_BYTES:
            content = read_json(file)
            return content if isinstance(content, dict) else {}
    return {}
