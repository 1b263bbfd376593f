"""Reading `manifest.csv`, which has a row for each episode."""

import posixpath
import re
import unicodedata
from typing import Any, NamedTuple

import rollreg as rr
from rollreg.codecs import TableRow, read_table

NAME = "manifest.csv"
ARCHIVE = "rollout.npz"
# A row's count is believed until its archive is read, so a wrong one must not cost much memory.
_MAX_STEPS = 10**7
_NUMBER = re.compile(r"\+?[0-9]+([.,][0-9]*)?([eE]\+?[0-9]+)?")


class Entry(NamedTuple):
    """What the manifest says about one episode. `row` is the number of its row in the file."""

    id: str
    file: rr.Source
    steps: int
    row: int
    meta: dict[str, Any]


def read_manifest(root: rr.Source) -> list[Entry]:
    """Read the episodes in the manifest's order. One `DataError` reports all bad rows."""
    manifest = root / NAME
    rows = read_table(manifest, ("dir", "n_policy"), text=("dir", "n_policy", "task", "prompt"))
    entries: dict[str, Entry] = {}
    faults = rr.FaultList()
    for row in rows:
        with faults.catch():
            entry = _parse_row(row, root)
            earlier = entries.setdefault(unicodedata.normalize("NFC", entry.id), entry)
            if earlier is not entry:
                problem = f"row {row.number} repeats the dir {entry.id!r} of row {earlier.row}"
                raise rr.DataError(problem, manifest)
    faults.raise_if_any()
    if not entries:
        raise rr.DataError("expected a row for each episode, found none", manifest)
    return list(entries.values())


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
