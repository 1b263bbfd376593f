"""Fields that are stored as one npz file for each step."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from rollreg.codecs.npy import NpyHeader, array_bytes, header_of, npy_header
from rollreg.codecs.npz import SameArrays, list_npz
from rollreg.columns.base import ColumnGroup
from rollreg.columns.context import ONE_THREAD, ReadContext
from rollreg.columns.sinks import Block
from rollreg.errors import DataError, FaultList, UsageError
from rollreg.sources.files import Bytes
from rollreg.sources.source import Source
from rollreg.spec import Array, Rows, Spec

# Files are decoded in runs of about this size. Handing on a block costs as much as a small file.
_RUN_BYTES = 8 << 20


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
        headers = {name: npy_header(spec.fixed_shape, spec.dtype) for name, spec in specs.items()}
        # A member that starts as numpy would write it, and has the right size, needs no parsing.
        self._usual = {n: (header, len(header) + specs[n].nbytes) for n, header in headers.items()}
        self._readers: dict[tuple[str, ...], SameArrays] = {}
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
        count = min(len(files), 1 + size // _RUN_BYTES)
        for run in np.array_split(files, count) if count else ():
            own = {f: rows[(rows >= run[0]) & (rows <= run[-1])] for f, rows in rising.items()}
            yield {field: rows for field, rows in own.items() if len(rows)}

    def _decode(self, rising: Mapping[str, Rows]) -> dict[str, _Steps]:
        """Read each file once. A member is copied while it is still in the CPU's cache."""
        decoded, unfilled = {}, {}
        for field, rows in rising.items():
            spec = self.specs[field]
            decoded[field] = _Steps(rows, np.empty((len(rows), *spec.fixed_shape), spec.dtype))
            unfilled[field] = array_bytes(decoded[field].data)
        for row, fields in _fields_by_row(rising):
            if fields not in self._readers:
                self._readers[fields] = SameArrays(fields)
            with self._file(row).reader() as file:
                members = self._readers[fields].read(file)
            for field, member in zip(fields, members, strict=True):
                npy, (usual, size) = memoryview(member), self._usual[field]
                plain = len(npy) == size and npy[: len(usual)].tobytes() == usual
                step = npy[len(usual) :] if plain else self._converted(field, npy, file.name)
                unfilled[field][: len(step)] = step
                unfilled[field] = unfilled[field][len(step) :]
        for steps in decoded.values():
            steps.data.flags.writeable = False  # The next read may use them again.
        return decoded

    def _converted(self, field: str, npy: memoryview, file: str) -> Bytes:
        """Return the bytes of an unusual npy file, in C order and native byte order."""
        header = header_of(npy, file)
        self._require_match(header, field, file)
        return array_bytes(header.view(npy[header.offset :]).astype(self.specs[field].dtype))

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


def _fields_by_row(wanted: Mapping[str, Rows]) -> list[tuple[int, tuple[str, ...]]]:
    """Return each row that is wanted, in rising order, with the fields that want it."""
    fields: dict[int, tuple[str, ...]] = {}
    for field, rows in wanted.items():
        for row in rows.tolist():
            fields[row] = (*fields.get(row, ()), field)
    return sorted(fields.items())
