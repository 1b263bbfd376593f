"""Opening the `table` format."""

import fnmatch
import math
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

import rollreg as rr
from rollreg.codecs import is_data_fault
from rollreg.columns import ArrayColumn, ImageFiles
from rollreg.support import progress_bar
from rollreg_table import clock, losses
from rollreg_table.cameras import Footage, find_cameras, find_footage
from rollreg_table.episodes import Episode, find_episodes, metadata_beside
from rollreg_table.fields import make_fields
from rollreg_table.flags import fill_flags, require_known_flags
from rollreg_table.image_paths import columns_of_paths, image_files
from rollreg_table.joining import choose_sheets
from rollreg_table.listing import LAYOUT, Listing, list_files
from rollreg_table.sheets import Sheet, read_sheet

_TABLES_WORTH_A_PROGRESS_BAR = 200


def open_table(
    source: rr.Source,
    *,
    split: str | None = None,
    tables: str | None = None,
    episode_column: str | None = None,
    join: bool | None = None,
    ignore: str | Sequence[str] | None = None,
    header: str | Sequence[str] | None = None,
    empty_is_false: bool = False,
    fps: float | None = None,
) -> rr.Dataset:
    """Open tables with a row for each step. They are read now, and their images when needed.

    Args:
        source: A CSV file or a file of JSON lines, or a folder with such files at or below it.
        split: Which of the folders or tables that are named like `train` and `val`.
        tables: Only the tables whose path from the source matches this, such as "*/log.csv".
        episode_column: The column that tells a table's episodes apart, if its name is unusual.
        join: Whether tables with the same columns, folder and number are parts of one episode.
        ignore: Columns to leave out, such as one with a cell that cannot be read.
        header: The names of the columns, for CSV files that have no header.
        empty_is_false: Whether an empty cell among true and false ones is false, and not a fault.
        fps: The steps a second, for tables without a column of times in a known unit.
    """
    return _read(source, split, tables, episode_column, join, ignore, header, empty_is_false, fps)[
        0
    ]


def check_table(
    source: rr.Source,
    *,
    split: str | None = None,
    tables: str | None = None,
    episode_column: str | None = None,
    join: bool | None = None,
    ignore: str | Sequence[str] | None = None,
    header: str | Sequence[str] | None = None,
    empty_is_false: bool = False,
) -> list[rr.Fault]:
    """Return the signs that a table was cut short or deleted. Opening reports all other faults."""
    with suppress(rr.DataError):
        return _read(
            source, split, tables, episode_column, join, ignore, header, empty_is_false, None
        )[1]
    return []


def _read(
    source: rr.Source,
    split: str | None,
    tables: str | None,
    episode_column: str | None,
    join: bool | None,
    ignore: str | Sequence[str] | None,
    header: str | Sequence[str] | None,
    empty_is_false: bool,
    fps: float | None,
) -> tuple[rr.Dataset, list[rr.Fault]]:
    listing = list_files(source, split)
    every_sheet = _read_sheets(listing, tables, _names(ignore), _names(header))
    if not every_sheet:
        raise rr.DataError(
            f"no table matches {tables!r}" if tables else f"expected {LAYOUT}", source
        )
    sheets, unread, lost = choose_sheets(every_sheet, join)
    doubtful_flags = fill_flags(_sound(sheets))
    names, unread_fields = make_fields(_sound(sheets))
    cameras, other_files = columns_of_paths(_sound(sheets))
    files, metas = _files_beside(sheets, cameras, listing.root)
    episodes = find_episodes(sheets, episode_column)
    if not empty_is_false:
        require_known_flags(episodes, doubtful_flags - unread_fields.keys())
    sound = [episode for episode in episodes if not episode.sheet.error]
    arrays = {
        name: _gathered(name, sound) for name in _sound(sheets)[0].columns if name not in cameras
    }
    columns: dict[str, rr.Column] = {name: ArrayColumn(array) for name, array in arrays.items()}
    for name in cameras:
        own = [[files[e.sheet.path, name][row] for row in e.rows.tolist()] for e in sound]
        columns[name] = ImageFiles(own)
    by_path = {sheet.path: sheet for sheet in sheets}
    named_by = {file: by_path[path] for (path, _), own in files.items() for file in own}
    named: list[Footage] = []
    unnamed: list[Footage] = []
    for footage in find_footage(listing.videos, listing.images, listing.root):
        (unnamed if named_by.keys().isdisjoint(footage.files) else named).append(footage)
    found = find_cameras(unnamed, episodes)
    for name, column in found.columns.items():
        columns[f"{name}_frames" if name in columns else name] = column
    unread |= unread_fields | found.unread
    unread |= {f"files of {name}": "only PNG and JPEG files are read" for name in other_files}
    signs = dict(losses.cut_rows(every_sheet))
    if not tables and not split and len(sound) == len(episodes):  # Else others own those frames.
        signs |= losses.unnamed_images(named, named_by)
    if not tables:
        signs |= losses.missing_tables(found.orphans, sheets, listing.root)
    times = clock.find_clock(arrays)
    rate = _rate(times, sound, fps)
    data = rr.Dataset(
        columns,
        [episode.sheet.error or len(episode.rows) for episode in episodes],
        ids=[episode.id for episode in episodes],
        episode_meta=[metas.get(episode.sheet.path, {}) for episode in episodes],
        meta={key: value for key, value in (("fps", rate), ("names", names)) if value},
        roles=_clock_roles(arrays, times),
        unread=unread,
        unread_episodes=lost | {name: fault.message for name, fault in signs.items()},
    )
    return data.cut_episodes(), list(signs.values())


def _names(option: str | Sequence[str] | None) -> list[str]:
    names = option.split(",") if isinstance(option, str) else option or ()
    return [str(name).strip() for name in names]


def _read_sheets(
    listing: Listing, pattern: str | None, ignore: Sequence[str], header: Sequence[str]
) -> list[Sheet]:
    root, sheets = listing.root, []
    files = [f for f in listing.tables if fnmatch.fnmatchcase(f.relative_to(root), pattern or "*")]
    shown = None if len(files) > _TABLES_WORTH_A_PROGRESS_BAR else False
    with progress_bar("Reading tables", len(files), shown) as advance:
        for file in files:
            sheets.append(read_sheet(file, root, ignore, header))
            advance(1)
    for path in (path for path, n in Counter(sheet.path for sheet in sheets).items() if n > 1):
        raise rr.UsageError(
            f'{root / path} is there in several kinds of file: choose one, as in tables="*.csv"'
        )
    return sheets


def _sound(sheets: Sequence[Sheet]) -> list[Sheet]:
    """Return the sheets without an error. If there is none, raise all their errors."""
    sound = [sheet for sheet in sheets if not sheet.error]
    if not sound:
        rr.FaultList(
            f for sheet in sheets if sheet.error for f in sheet.error.faults
        ).raise_if_any()
    return sound


def _files_beside(
    sheets: Sequence[Sheet], cameras: Sequence[str], root: rr.Source
) -> tuple[dict[tuple[str, str], list[rr.Source]], dict[str, dict[str, Any]]]:
    """Return the images of each (table, camera), and each table's metadata. Faults go to sheets."""
    files: dict[tuple[str, str], list[rr.Source]] = {}
    metas = {}
    per_folder = Counter(sheet.file.parent for sheet in sheets)
    for sheet in _sound(sheets):
        try:
            files |= {(sheet.path, name): image_files(sheet, name, root) for name in cameras}
            beside = metadata_beside(sheet, per_folder[sheet.file.parent] == 1)
            metas[sheet.path] = beside | sheet.meta
        except rr.DataError as error:
            if not is_data_fault(error):
                raise
            sheet.error = error
    return files, metas


def _gathered(name: str, episodes: Sequence[Episode]) -> rr.Array:
    """Return a field's steps. An instruction that is written only once holds until the next."""
    arrays = [episode.sheet.columns[name][episode.rows] for episode in episodes]
    if rr.Roles.usual(name) == "instruction" and arrays[0].dtype == object and arrays[0].ndim == 1:
        arrays = [a[np.maximum.accumulate(np.arange(len(a)) * (a != ""))] for a in arrays]
    values = np.concatenate(arrays)
    if values.dtype == object:  # macOS spells an accent as two characters.
        values.flat[:] = [unicodedata.normalize("NFC", text) for text in values.flat]
    return values


def _rate(
    times: clock.Clock | None, episodes: Sequence[Episode], fps: float | None
) -> float | None:
    """Return the rate that the times show, or else the one that is given."""
    if fps is not None and not (isinstance(fps, int | float) and 0 < fps < math.inf):
        raise rr.UsageError(f"fps must be a positive number, not {fps!r}")
    bounds = np.cumsum([len(episode.rows) for episode in episodes])[:-1]
    shown = clock.common_rate(np.split(times.seconds, bounds)) if times else None
    if fps and shown and not math.isclose(fps, shown, rel_tol=0.1):
        raise rr.UsageError(f"the times show {shown} fps, not {fps}: change a rate with resample")
    return fps or shown


def _clock_roles(
    arrays: Mapping[str, rr.Array], times: clock.Clock | None
) -> dict[str, str | None]:
    """Return the role `time` for a clock in seconds. One in any other unit is a counter."""
    roles: dict[str, str | None] = {
        name: "counter"
        for name, array in arrays.items()
        if clock.is_clock(name) and array.ndim == 1 and array.dtype.kind in "if"
    }
    return roles | ({times.field: "time"} if times and times.is_seconds else {})
