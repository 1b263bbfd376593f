"""Finding the committed episodes of one segment, and its columns."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from operator import attrgetter

import numpy as np

from rollreg.codecs.json_values import interpreting, read_json
from rollreg.codecs.npy import checked_shape
from rollreg.columns.base import Column
from rollreg.errors import DataError
from rollreg.recording.columns import (
    INDEX_ROW,
    Checksums,
    ImageColumn,
    MappedRows,
    RawColumn,
    TextColumn,
)
from rollreg.recording.layout import LOG, MANIFEST, SEGMENT, LogEntry, file_stem, parse_log
from rollreg.sources.changes import FileVersion
from rollreg.sources.source import Source, status_of
from rollreg.spec import Spec

_INDEXED = {"text": TextColumn, "image": ImageColumn}


def read_log(folder: Source) -> list[LogEntry | None]:
    """Return the entries of a segment's log, with None for each damaged one."""
    if not (log := folder / LOG).exists():
        return []
    with interpreting(log):
        return parse_log(log.read_bytes())


class Segment:
    """The episodes of a segment that are whole.

    Args:
        folder: Where it is.
        log: What `read_log` returned.
        specs: The recording's fields.
        twins: The observation of each field that is a next observation.

    Attributes:
        entries: The episodes that can be read, in the order of their rows.
        damaged: The error for each other episode, by its id.
        starts: The first row of each of `entries`.
        lengths: The steps of each.
        final_rows: The row of each one's final observation, or -1.
        rows: The number of rows up to the end of the last.
        specs: The fields that it stores, with the shape that they have here.
        finals: The fields whose final observations it stores, in place of their next ones.
    """

    def __init__(
        self,
        folder: Source,
        log: list[LogEntry | None],
        specs: Mapping[str, Spec],
        twins: Mapping[str, str],
    ) -> None:
        self.folder, self._version = folder, FileVersion(folder / SEGMENT)
        self._read_fields(specs, twins)
        self.finals = {twin for name, twin in twins.items() if name not in self.specs}
        self.damaged = {
            f"{folder.parent.name}/{folder.name}:{number}": DataError(
                f"corrupt: line {number} fails its CRC", folder / LOG
            )
            for number, entry in enumerate(log, 1)
            if entry is None
        }
        self._keep([entry for entry in log if entry is not None])
        self._drop_truncated(self.specs, final=False)
        self._drop_truncated(self.finals, final=True)

    def _read_fields(self, specs: Mapping[str, Spec], twins: Collection[str]) -> None:
        self.specs: dict[str, Spec] = {}
        self._encodings: dict[str, str] = {}
        with interpreting(file := self._version.file):
            for name, entry in read_json(file)["fields"].items():
                spec, shape, encoding = (
                    specs[name],
                    checked_shape(entry["shape"]),
                    entry["encoding"],
                )
                usable = ["text"] if spec.kind == "text" else ["raw", "image"]
                if not spec.admits(shape) or encoding not in usable:
                    raise ValueError(f"{name!r} is not {spec}, as {MANIFEST} says")
                self.specs[name], self._encodings[name] = replace(spec, shape=shape), encoding
            if lacking := [name for name in specs if name not in self.specs and name not in twins]:
                raise KeyError(lacking[0])

    def _keep(self, entries: list[LogEntry]) -> None:
        with interpreting(self.folder / LOG):
            self.entries = entries
            self.starts, self.lengths, self.final_rows = (
                np.fromiter(map(attrgetter(name), entries), np.int64, len(entries))
                for name in ("start", "length", "final_row")
            )
            bounds = np.column_stack([self.starts, self.starts + self.lengths]).ravel()
            if (np.diff(bounds, prepend=0) < 0).any():
                raise ValueError("its episodes overlap")
        self.rows = int(bounds.max(initial=0))
        self._digits = [entry.checksums for entry in entries]

    def _drop_truncated(self, names: Collection[str], *, final: bool) -> None:
        """Set aside the episodes that a file lacks, as after copying a recording under way."""
        for name in names:
            stops = self.final_rows + 1 if final else self.starts + self.lengths
            file, present = self._rows_present(name, final, int(stops.max(initial=0)))
            if (is_cut := stops > present).any():
                if file.exists():
                    file.reader().close()  # Opening it names the cause if it is a Git LFS pointer.
                problem = f"truncated or missing: it has {present} of {stops.max()} rows"
                pairs = list(zip(self.entries, is_cut.tolist(), strict=True))
                self.damaged |= {e.id: DataError(problem, file, field=name) for e, c in pairs if c}
                self._keep([entry for entry, cut in pairs if not cut])

    def _rows_present(self, name: str, final: bool, needed: int) -> tuple[Source, int]:
        """Return the file that limits a field's rows, and how many of those needed it has."""
        values, index = self._files(name, final)
        if self._encodings[name] == "raw":
            row_bytes = self.specs[name].nbytes
            return values, min(needed, _size(values) // row_bytes) if row_bytes else needed
        count = min(needed, _size(index) // INDEX_ROW.nbytes)
        stops = MappedRows(index, INDEX_ROW, count, self._version).array()[:, 0]
        if count and stops[-1] > _size(values):
            return values, int(stops.searchsorted(_size(values), "right"))
        return index, count

    def _files(self, name: str, final: bool) -> tuple[Source, Source]:
        stem = file_stem(list(self.specs).index(name), final=final)
        return self.folder / f"{stem}.values", self.folder / f"{stem}.index"

    def column(self, name: str, *, final: bool = False) -> Column:
        """Return a field's steps, or with `final` its final observations."""
        spec, slot, count = self.specs[name], list(self.specs).index(name), self.rows
        checksums = Checksums(self.starts, self.lengths, self._digits, slot)
        if final:
            own = np.flatnonzero(self.final_rows >= 0)
            digits, starts = [self._digits[at] for at in own.tolist()], self.final_rows[own]
            checksums = Checksums(starts, np.ones_like(own), digits, slot + len(self.specs))
            count = int(starts.max(initial=-1)) + 1
        values, index = self._files(name, final)
        if (encoding := self._encodings[name]) == "raw":
            return RawColumn(spec, MappedRows(values, spec, count, self._version), checksums)
        rows = MappedRows(index, INDEX_ROW, count, self._version)
        return _INDEXED[encoding](spec, rows, values, checksums)


def _size(file: Source) -> int:
    status = status_of(file)
    return status.size if status else 0
