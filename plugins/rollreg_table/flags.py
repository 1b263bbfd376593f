"""Empty cells among flags, which are false only where they cannot stand for a missing value."""

from collections.abc import Collection, Sequence

import numpy as np

import rollreg as rr
from rollreg_table.episodes import Episode
from rollreg_table.sheets import Sheet

_ENDS = ("terminal", "timeout", "done")
_FLAG_ROLES = (*_ENDS, "success", "first", "last")
_MARKS = {"x", "X", "\u2713", "\u2714"}


def fill_flags(sheets: Sequence[Sheet]) -> set[str]:
    """Make each empty flag false, and note its row in `Sheet.empty_flags`.

    Returns:
        The columns in which that is a guess, which are all but those that mark only the true rows.
    """
    doubtful = set()
    for name in {name for sheet in sheets for name in sheet.columns}:
        owners = [sheet for sheet in sheets if name in sheet.columns]
        if _role(name) in _FLAG_ROLES or any(s.columns[name].dtype == bool for s in owners):
            for sheet in owners:
                _fill(sheet, name)
            if not _marks_only_true(owners, name):
                doubtful.add(name)
    return doubtful


def _role(name: str) -> str | None:
    return rr.Roles.usual(name.rstrip("0123456789_"))


def _fill(sheet: Sheet, name: str) -> None:
    array, is_named_so = sheet.columns[name], _role(name) in _FLAG_ROLES
    if array.dtype == object and is_named_so and set(array.flat) <= {"", *_MARKS}:
        sheet.empty_flags[name], sheet.columns[name] = array == "", array != ""
    elif array.dtype.kind == "f":
        empty = np.isnan(array)
        if not (empty.all() or (is_named_so and np.isin(array[~empty], (0, 1)).all())):
            return
        sheet.empty_flags[name] = empty
        if not empty.all():
            sheet.columns[name] = np.where(empty, 0.0, array)
        elif is_named_so:  # Any other takes the type that it has in the other tables.
            sheet.columns[name] = ~empty


def _marks_only_true(sheets: Sequence[Sheet], name: str) -> bool:
    given = [s.columns[name][~s.empty_flags.get(name, np.False_)] for s in sheets]
    is_unlabelled = _role(name) == "success" and not any(cells.size for cells in given)
    return all(map(np.all, given)) and not is_unlabelled


def require_known_flags(episodes: Sequence[Episode], doubtful: Collection[str]) -> None:
    """Give an error to each table with an empty flag that may stand for a missing value.

    An outcome that is written only in an episode's last row says that it was false until then.
    A row without an action is only a first or final observation, and needs no flags.
    """
    for episode in episodes:
        sheet, names = episode.sheet, episode.sheet.empty_flags.keys() & doubtful
        rows = _rows_with_actions(episode) if names else episode.rows
        for name in (name for name in sorted(names) if not sheet.error):
            if not (empty := sheet.empty_flags[name][rows]).any():
                continue
            empty, bounds = (
                empty.reshape(len(rows), -1),
                np.flatnonzero(_ends(sheet, rows)[:-1]) + 1,
            )
            for own, holes in zip(np.split(rows, bounds), np.split(empty, bounds), strict=True):
                if holes.any() and (holes[-1].any() or not holes[:-1].all()):
                    row = sheet.rows[own[holes.any(axis=1)][-1]]
                    sheet.error = rr.DataError(
                        f"row {row} has no value in the column {name!r}, "
                        "which may mean false or unknown. Fill it in, or pass empty_is_false=True",
                        sheet.file,
                    )
                    break


def _rows_with_actions(episode: Episode) -> rr.Rows:
    """Return an episode's rows, but for those whose action is empty."""
    rows, columns = episode.rows, episode.sheet.columns
    actions = [a[rows] for name, a in columns.items() if (_role(name) or "").startswith("action")]
    if not actions or any(action.dtype.kind != "f" for action in actions):
        return rows
    is_empty = np.isnan(np.hstack([a.reshape(len(rows), -1) for a in actions])).all(axis=1)
    return np.delete(rows, is_empty)


def _ends(sheet: Sheet, rows: rr.Rows) -> rr.Array:
    """Return for each of some rows whether a flag ends an episode there."""
    ends = np.zeros(len(rows), bool)
    for name, array in sheet.columns.items():
        if rr.Roles.usual(name) in _ENDS and array.ndim == 1 and array.dtype != object:
            ends |= array[rows] != 0
    return ends
