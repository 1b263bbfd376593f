"""`manifest.csv`, which has a row for each episode."""

import posixpath
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import rollreg as rr
from rollreg.codecs import Table, TableRow
from rollreg.support import unknown_name

NAME = "manifest.csv"
ARCHIVE = "rollout.npz"
REQUIRED = ("dir", "n_policy")
_TEXT_COLUMNS = (*REQUIRED, "task", "prompt")
_MIXED_COLUMNS = ("error", "drop", "text")
# A row's count is trusted until its archive is read, so a wrong one must not cost much memory.
_MAX_STEPS = 10**7
_LONGEST_CELL = 10_000
_NUMBER = re.compile(r"\+?[0-9]+([.,][0-9]*)?([eE]\+?[0-9]+)?")


class MixedColumnError(rr.DataError):
    """A column of flags has a cell that is neither true nor false."""


class Entry(NamedTuple):
    """What the manifest says about one episode.

    Attributes:
        id: Its `dir`.
        file: Its archive.
        steps: Its `n_policy`.
        row: The number of its row in the file.
        meta: Its metadata.
    """

    id: str
    file: rr.Source
    steps: int
    row: int
    meta: dict[str, Any]


def read_manifest(
    root: rr.Source, mixed_columns: str, kept: Mapping[str, Mapping[str, Any]] | None = None
) -> list[Entry]:
    """Read the episodes in the manifest's order. One `DataError` reports all bad rows.

    Args:
        root: The folder with the manifest.
        mixed_columns: As for `open_rollouts`.
        kept: The exact metadata that was written for each `dir`. Only edited cells override it.
    """
    manifest = root / NAME
    table = Table(manifest, REQUIRED)
    edited = {name: _edited_rows(table, name, kept) for name in table.columns} if kept else None
    names = [name for name in table.columns if edited is None or edited[name] or name in REQUIRED]
    columns = _typed_columns(table, names, mixed_columns)
    entries: dict[str, Entry] = {}
    faults = rr.FaultList()
    for i, number in enumerate(table.rows):
        with faults.catch():
            row = TableRow(number, {name: values[i] for name, values in columns.items()})
            entry = _parse_row(row, root)
            if kept and edited and entry.id in kept:
                changes = {name: entry.meta[name] for name in columns if i in edited[name]}
                entry = entry._replace(meta={**kept[entry.id], **changes})
            earlier = entries.setdefault(unicodedata.normalize("NFC", entry.id), entry)
            if earlier is not entry:
                problem = f"row {row.number} repeats the dir {entry.id!r} of row {earlier.row}"
                raise rr.DataError(problem, manifest)
    faults.raise_if_any()
    if not entries:
        raise rr.DataError("expected a row for each episode, found none", manifest)
    return list(entries.values())


def _edited_rows(table: Table, name: str, kept: Mapping[str, Mapping[str, Any]]) -> set[int]:
    """Return the positions at which a column differs from what the writer put there."""
    if name in REQUIRED:
        return set()
    rows = enumerate(zip(table.columns["dir"], table.columns[name], strict=True))
    return {i for i, (folder, cell) in rows if cell != as_cell(kept.get(folder, {}).get(name))}


def _typed_columns(
    table: Table, names: Sequence[str], mixed_columns: str
) -> dict[str, Sequence[Any]]:
    if mixed_columns not in _MIXED_COLUMNS:
        raise unknown_name("value of mixed_columns", mixed_columns, _MIXED_COLUMNS)
    columns: dict[str, Sequence[Any]] = {}
    for name in names:
        cells = table.columns[name]
        try:
            columns[name] = cells if name in _TEXT_COLUMNS else table.values(name)
        except rr.DataError as error:
            if mixed_columns == "error":
                advice = 'Correct it, or open with mixed_columns="drop" or "text"'
                raise MixedColumnError(f"{error.faults[0].message}. {advice}", error.file) from None
            if mixed_columns == "text":
                columns[name] = cells
    return columns


def _parse_row(row: TableRow, root: rr.Source) -> Entry:
    given, count = row.cells["dir"], row.cells["n_policy"]
    folder = posixpath.normpath(given.replace("\\", "/"))
    if folder == "." or folder.split("/")[0] in ("", "..") or re.match(r"[A-Za-z]:/", folder):
        problem = f"row {row.number}: dir must name a folder below the manifest's, not {given!r}"
        raise rr.DataError(problem, root / NAME)
    number = float(count.replace(",", ".")) if _NUMBER.fullmatch(count) else -1.0
    if not (0 <= number <= _MAX_STEPS and number.is_integer()):
        problem = f"n_policy must be a number of steps up to {_MAX_STEPS:,}, not {count!r}"
        raise rr.DataError(f"row {row.number}: {problem}", root / NAME)
    steps = int(number)
    meta = row.cells | {"dir": folder, "n_policy": steps}
    return Entry(folder, _archive(root, folder), steps, row.number, meta)


def _archive(root: rr.Source, folder: str) -> rr.Source:
    """Return the path of an episode's archive, in whichever Unicode form its folder has.

    An accent may be one character in the manifest, and two on a disk that macOS wrote.
    """
    if folder.isascii():
        return root / folder / ARCHIVE
    spellings = folder, unicodedata.normalize("NFC", folder), unicodedata.normalize("NFD", folder)
    files = [root / spelling / ARCHIVE for spelling in spellings]
    return next((file for file in files if file.exists()), files[0])


def as_cell(value: object) -> str:
    """Return the cell that stands for a value of metadata, or "" if it is no single value.

    Text that a spreadsheet would run as a formula gets an apostrophe before it.
    """
    if not isinstance(value, str):
        return str(value) if isinstance(value, int | float | np.bool_ | np.number) else ""
    text = " ".join(value[:_LONGEST_CELL].replace("\0", " ").split())
    text = text.encode(errors="replace").decode()
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text
