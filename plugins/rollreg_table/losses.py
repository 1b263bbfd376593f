"""Signs that a table was cut short or deleted: a partial row, and frames that no row has."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence

import rollreg as rr
from rollreg_table.cameras import Footage
from rollreg_table.sheets import Sheet


def cut_rows(sheets: Sequence[Sheet]) -> Iterator[tuple[str, rr.Fault]]:
    """Yield a name and a fault for each table that ends within a row."""
    for sheet in (sheet for sheet in sheets if sheet.cut_row):
        problem = f"truncated: it ends within row {sheet.cut_row}"
        yield f"end of {sheet.path}", rr.Fault(str(sheet.file), None, None, problem)


def unnamed_images(
    series: Sequence[Footage], named_by: Mapping[rr.Source, Sheet]
) -> Iterator[tuple[str, rr.Fault]]:
    """Yield a name and a fault for each series of images of which a table names only some."""
    for footage in series:
        if left := [file for file in footage.files if file not in named_by]:
            table = next(named_by[file] for file in reversed(footage.files) if file in named_by)
            problem = f"no row names {len(left)} of its images, such as {left[0].name}"
            yield f"rest of {footage.path}", rr.Fault(str(table.file), None, None, problem)


def missing_tables(
    orphans: Sequence[Footage], sheets: Sequence[Sheet], root: rr.Source
) -> Iterator[tuple[str, rr.Fault]]:
    """Yield a name and a fault for footage without a table. It names where the table would be."""
    has_one_name = len({sheet.file.name for sheet in sheets}) == 1
    depth = sheets[0].path.count("/")
    for footage in orphans:
        file, problem = root / footage.name, "stray: it belongs to none of the tables"
        folders = posixpath.dirname(footage.files[0].relative_to(root)).split("/")
        if has_one_name and 0 < depth <= len(folders):
            file = root / "/".join(folders[:depth]) / sheets[0].file.name
            problem = f"missing: {footage.name} has no table"
        yield footage.name, rr.Fault(str(file), None, None, problem)
