"""Cameras whose image files a column names."""

import posixpath
from collections.abc import Sequence
from contextlib import suppress
from unicodedata import normalize

import rollreg as rr
from rollreg_table.listing import IMAGES
from rollreg_table.sheets import Sheet

_FILES_TRIED = 3
_OTHER_FILES = (".bmp", ".tif", ".tiff", ".exr", ".webp", ".npy", ".npz")


def columns_of_paths(sheets: Sequence[Sheet]) -> tuple[list[str], list[str]]:
    """Return the columns that name PNG or JPEG files, and those that name other frames' files."""
    firsts: dict[str, str] = {}
    for sheet in sheets:
        for name, array in sheet.columns.items():
            if array.dtype == object and array.ndim == 1 and not firsts.get(name):
                firsts[name] = next(filter(None, array), "").lower()
    images = [name for name, cell in firsts.items() if cell.endswith(IMAGES)]
    return images, [name for name, cell in firsts.items() if cell.endswith(_OTHER_FILES)]


def image_files(sheet: Sheet, column: str, root: rr.Source) -> list[rr.Source]:
    """Return the file that each row names. It always lies below `root`.

    A path may count from the table's folder or any above it, or be one from another machine.

    Raises:
        DataError: A cell is empty, or leads outside the root, or two paths come to the same file.
    """
    cells = sheet.columns[column].tolist()
    accented = [row for row, cell in enumerate(cells) if not cell.isascii()][:1]
    # An accent may be one character in the table, and two on a disk that macOS wrote.
    for form in ("NFC", "NFD") if accented else ():
        with suppress(rr.DataError):
            files = _resolved([normalize(form, cell) for cell in cells], sheet, column, root)
            if files[accented[0]].is_file():
                return files
    return _resolved(cells, sheet, column, root)


def _resolved(cells: Sequence[str], sheet: Sheet, column: str, root: rr.Source) -> list[rr.Source]:
    paths = [posixpath.split(cell.replace("\\", "/")) for cell in cells]
    names: dict[str, list[str]] = {}
    for row, (folder, name) in zip(sheet.rows, paths, strict=True):
        if not name.lower().endswith(IMAGES):
            problem = f"row {row}: expected the path of a PNG or JPEG file, found {name!r}"
            raise rr.DataError(problem, sheet.file, field=column)
        names.setdefault(folder, []).append(name)
    folders = {given: _find_folder(given, own, sheet, column, root) for given, own in names.items()}
    files = [folders[folder] / name for folder, name in paths]
    if len(set(files)) < len({(posixpath.normpath(folder), name) for folder, name in paths}):
        problem = "different paths come to the same file here: restore the folders that they name"
        raise rr.DataError(problem, sheet.file, field=column)
    return files


def _find_folder(
    given: str, names: Sequence[str], sheet: Sheet, column: str, root: rr.Source
) -> rr.Source:
    """Return the folder that a path means: the first candidate that has one of its first files."""

    def has_files(folder: rr.Source) -> bool:
        return any((folder / name).is_file() for name in names[:_FILES_TRIED])

    own = sheet.path.split("/")[:-1]
    literal = posixpath.normpath(posixpath.join(*own, given or "."))
    is_inside = not literal.startswith(("/", "../")) and literal != ".." and ":" not in given
    if is_inside and has_files(root / literal):
        return root / literal
    parts = [part for part in given.split("/") if part not in ("", ".", "..")]
    bases = [root / "/".join(own[:depth]) for depth in range(len(own), -1, -1)]
    for dropped in range(len(parts) + 1):
        # Dropping a folder with a number could give another episode's frames.
        for base in bases[:1] if any(map(str.isdigit, "".join(parts[:dropped][-1:]))) else bases:
            if has_files(folder := base / "/".join(parts[dropped:])):
                return folder
    if not parts:  # Bare names often stand for the files of a folder beside the table.
        found = sheet.file.parent.folders(has_files)
        named = [
            name for name in found if name.lower() in (sheet.file.stem.lower(), column.lower())
        ]
        if len(named or found) == 1:
            return sheet.file.parent / (named or found)[0]
        if found:
            problem = f"{names[0]} is in each of {', '.join(found)}: put the folder into the path"
            raise rr.DataError(problem, sheet.file, field=column)
    if is_inside:
        return root / literal  # Reading it says which file is missing.
    problem = (
        f"found no {posixpath.join(given, names[0])} below {root}: open a folder that has both"
    )
    raise rr.DataError(f"{problem} the table and its images", sheet.file, field=column)
