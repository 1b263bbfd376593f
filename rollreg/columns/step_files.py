"""Fields that are stored as one npz file for each step."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, suppress
from typing import NamedTuple, TypeAlias

import numpy as np

from rollreg.codecs.npy import NpyHeader, header_of, npy_header
from rollreg.codecs.npz import list_npz
from rollreg.columns.base import ColumnGroup
from rollreg.columns.context import ONE_THREAD, ReadContext
from rollreg.columns.sinks import Block
from rollreg.errors import DataError, FaultList, UsageError
from rollreg.kernels.inflating import inflate_rows
from rollreg.kernels.reading import ManyFiles, is_plain_folder
from rollreg.sources.files import RangeReader
from rollreg.sources.source import Source
from rollreg.sources.zip.directory import ZipEntry, list_entries
from rollreg.sources.zip.lookalikes import Lookalikes
from rollreg.sources.zip.member import read_member
from rollreg.spec import Array, Rows, Spec

# Files are decoded in runs of up to about this size, which spreads the fixed cost of a block.
_RUN_BYTES, _RUN_FILES = 8 << 20, 128
_OPEN_FILES = 12  # In a zip or at a URL, the files of a run are open together.


class _Steps(NamedTuple):
    """Decoded steps of one field: `data[i]` is the row `rows[i]`, and the rows rise."""

    rows: Rows
    data: Array

    def block_for(self, wanted: Rows) -> Block:
        """Return the block of those wanted rows that are here."""
        take = self.rows.searchsorted(wanted)
        put = np.flatnonzero(self.rows.take(take, mode="clip") == wanted)
        return Block(self.data, take[put], put)


_Decoded: TypeAlias = dict[str, list[_Steps]]


class StepFiles(ColumnGroup):
    """A group of fields that has one npz file for each step, as CALVIN does.

    Row n is the file `pattern % n`, and its members are the fields. A read inflates only the
    members that it wants.

    Args:
        folder: Holds the files.
        pattern: Such as `"episode_%07d.npz"`.
        specs: What every file has to hold.
        count: One more than the highest number. Use `Spans` to leave out the gaps.

    Raises:
        UsageError: A spec is text, or has a shape that varies.
    """

    def __init__(self, folder: Source, pattern: str, specs: Mapping[str, Spec], count: int) -> None:
        self.specs, self._folder, self._pattern, self._count = specs, folder, pattern, count
        if any(spec.varies or spec.kind == "text" for spec in specs.values()):
            raise UsageError("a file for each step can only hold numbers of one shape")
        self._headers = {name: npy_header(s.fixed_shape, s.dtype) for name, s in specs.items()}
        self._layouts: dict[tuple[str, ...], Lookalikes | None] = {}
        self._last_listed: tuple[bytes, tuple[Source, ...]] = b"", ()
        self._last_checked: tuple[bytes, dict[str, FaultList]] = b"", {}

    def __len__(self) -> int:
        return self._count

    def _file(self, row: int) -> Source:
        return self._folder / (self._pattern % row)

    def files(self, field: str, rows: Rows) -> Iterable[Source]:
        key, files = self._last_listed  # The fields are asked in turn, and have the same files.
        if key != rows.tobytes():
            files = tuple(map(self._file, dict.fromkeys(rows.tolist())))
            self._last_listed = rows.tobytes(), files
        return files

    def fingerprint(self, field: str, rows: Rows) -> object:
        return type(self), rows

    def blocks(
        self, wanted: Mapping[str, Rows], context: ReadContext = ONE_THREAD
    ) -> Iterator[tuple[str, Block]]:
        """Keep each read's steps for the next, so that overlapping episodes decode them once."""
        if not context.reads_overlap:
            yield from self._decoded_blocks(wanted, {}, None)
            return
        current: _Decoded = {}
        previous = context.cache.find(self, "last read") or {}
        yield from self._decoded_blocks(wanted, previous, current)
        context.cache.put(self, "last read", current)

    def _decoded_blocks(
        self, wanted: Mapping[str, Rows], previous: _Decoded, current: _Decoded | None
    ) -> Iterator[tuple[str, Block]]:
        """Yield the blocks, reusing the steps in `previous` and entering each in `current`."""
        missing = {}
        for field, rows in wanted.items():
            is_missing = np.ones(len(rows), bool)
            for steps in previous.get(field, ()):
                if len((block := steps.block_for(rows)).put):
                    is_missing[block.put] = False
                    if current is not None:
                        current.setdefault(field, []).append(steps)
                    yield field, block
            missing[field] = np.unique(rows[is_missing])
        for run in self._runs(missing):
            for field, steps in self._decode(run).items():
                if current is not None:
                    current.setdefault(field, []).append(steps)
                yield field, steps.block_for(wanted[field])

    def _runs(self, rising: Mapping[str, Rows]) -> Iterator[dict[str, Rows]]:
        """Divide the fields' rows into runs, so that each file is in one run only."""
        files = np.unique(np.concatenate([np.empty(0, np.int64), *rising.values()]))
        size = sum(self.specs[field].nbytes * len(rows) for field, rows in rising.items())
        most = _RUN_FILES if is_plain_folder(self._folder) else _OPEN_FILES
        count = min(len(files), 1 + max(size // _RUN_BYTES, len(files) // most))
        for run in np.array_split(files, count) if count else ():
            own = {f: rows[(rows >= run[0]) & (rows <= run[-1])] for f, rows in rising.items()}
            yield {field: rows for field, rows in own.items() if len(rows)}

    def _decode(self, rising: Mapping[str, Rows]) -> dict[str, _Steps]:
        """Read the files in one call, and inflate all of a field's members in another."""
        rows = np.unique(np.concatenate(list(rising.values())))
        places = {field: rows.searchsorted(own) for field, own in rising.items()}
        is_wanted = np.zeros((len(rows), len(rising)), bool)
        for column, own in enumerate(places.values()):
            is_wanted[own, column] = True
        names = [self._pattern % row for row in rows.tolist()]
        arrays, failed = {}, defaultdict(list)
        with closing(ManyFiles(self._folder, names)) as files:
            compressed, members = self._fetch(files, tuple(rising), is_wanted)
            for column, (field, own) in enumerate(places.items()):
                spec, header = self.specs[field], self._headers[field]
                data, sound = inflate_rows(compressed, members[own, column], header, spec.nbytes)
                arrays[field] = data.view(spec.dtype).reshape(len(own), *spec.fixed_shape)
                for i in np.flatnonzero(~sound).tolist():
                    failed[int(own[i])].append((field, i))
            for number, wanted in sorted(failed.items()):  # These are unusual, or damaged.
                file = files.reader(number)
                entries = list_entries(file, [f"{field}.npy" for field, _ in wanted])
                for field, i in wanted:
                    arrays[field][i] = self._parsed(file, entries.get(f"{field}.npy"), field)
                files.release(number)
        for array in arrays.values():
            array.flags.writeable = False  # The next read may use them again.
        return {field: _Steps(own, arrays[field]) for field, own in rising.items()}

    def _fetch(
        self, files: ManyFiles, fields: tuple[str, ...], is_wanted: Array
    ) -> tuple[Array, Rows]:
        """Read the compressed members of the files that have the usual layout.

        Returns:
            Their bytes, and (files, fields, 3) as `inflate_rows` takes them. A member that is not
            wanted, or could not be read in this way, is empty.
        """
        if not (layout := self._layouts.get(fields) or self._learn_layout(files, fields)):
            return np.empty(0, np.uint8), np.zeros((*is_wanted.shape, 3), np.int64)
        sizes = np.full(len(is_wanted), layout.tail_size)
        tails, has_tail = files.read(-sizes, sizes)
        members, is_alike = layout.locate(tails.reshape(len(sizes), -1))
        if not (is_alike := is_alike & has_tail).any():
            self._layouts.pop(fields, None)  # It was learnt from an odd file, or the files change.
        is_wanted = is_wanted & is_alike[:, None]
        stops = members[..., 1].max(axis=1, where=is_wanted, initial=0)
        starts = np.where(is_wanted, members[..., 0], stops[:, None]).min(axis=1)
        compressed, is_read = files.read(starts, stops - starts)
        members[..., :2] += ((stops - starts).cumsum() - stops)[:, None, None]
        return compressed, members * (is_wanted & is_read[:, None])[..., None]

    def _learn_layout(self, files: ManyFiles, fields: tuple[str, ...]) -> Lookalikes | None:
        with suppress(DataError):
            self._layouts[fields] = Lookalikes.of(files.reader(0), [f"{f}.npy" for f in fields])
        return self._layouts.get(fields)

    def _parsed(self, file: RangeReader, entry: ZipEntry | None, field: str) -> Array:
        """Read a member in the ordinary way, which takes any order, byte order and compression."""
        if entry is None:
            raise DataError(f"expected an array named {field!r}", file.name, field=field)
        npy = memoryview(read_member(file, entry))
        self._require_match(header := header_of(npy, file.name), field, file.name)
        return header.view(npy[header.offset :])

    def _require_match(self, header: NpyHeader | None, field: str, file: object) -> None:
        spec = self.specs[field]
        found = header and Spec(header.shape, header.dtype, spec.kind)
        if found != spec:
            raise DataError(f"expected {spec}, found {found or 'no such array'}", file, field=field)

    def check(self, field: str, rows: Rows, *, deep: bool) -> None:
        key, faults = self._last_checked  # The fields of an episode are checked one after another.
        if key != rows.tobytes():
            faults = {name: FaultList() for name in self.specs}
            for row in rows.tolist():
                self._check_file(self._file(row), faults, deep)
            self._last_checked = rows.tobytes(), faults
        faults[field].raise_if_any()

    def _check_file(self, source: Source, faults: Mapping[str, FaultList], deep: bool) -> None:
        try:
            with source.reader() as file:
                members = list_npz(file, self.specs)
                for name, own_faults in faults.items():
                    with own_faults.catch(field=name):
                        member = members.get(name)
                        self._require_match(member and member.header, name, source)
                        if member and deep:
                            member.verify(file)
        except DataError as error:
            for own_faults in faults.values():
                own_faults.extend(error.faults)
