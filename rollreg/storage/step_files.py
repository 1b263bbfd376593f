"""Fields that are stored as one npz file for each step."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TypeAlias

import numpy as np

from rollreg.codecs.npy import NpyHeader, array_bytes, header_of, npy_header
from rollreg.codecs.npz import SameArrays, list_npz
from rollreg.errors import DataError, FaultList, UsageError
from rollreg.sources.files import Bytes
from rollreg.sources.source import Source
from rollreg.spec import Rows, Spec
from rollreg.storage.base import ColumnGroup
from rollreg.storage.context import ReadContext
from rollreg.storage.sinks import Block

_Decoded: TypeAlias = dict[int, dict[str, Bytes]]

_BLOCK_BYTES = 1 << 19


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

    def blocks(self, wanted: Mapping[str, Rows]) -> Iterator[tuple[str, Block]]:
        return self._decoded_blocks(wanted, {}, None)

    def _blocks_in_context(
        self, wanted: Mapping[str, Rows], context: ReadContext
    ) -> Iterator[tuple[str, Block]]:
        """Keep each read's steps for the next, so that overlapping episodes decode them once."""
        if not context.reads_overlap or type(self).blocks is not StepFiles.blocks:
            yield from self.blocks(wanted)
            return
        current: _Decoded = {}
        previous = context.cache.find(self, "last read") or {}
        yield from self._decoded_blocks(wanted, previous, current)
        context.cache.put(self, "last read", current)

    def _decoded_blocks(
        self, wanted: Mapping[str, Rows], previous: _Decoded, current: _Decoded | None
    ) -> Iterator[tuple[str, Block]]:
        """Yield the blocks, reusing the steps in `previous` and entering each in `current`."""
        pending = {field: _Pending(self.specs[field], rows) for field, rows in wanted.items()}
        for row, fields in _fields_by_row(pending):
            step = previous.get(row)
            if step is None:
                step = self._decode(row, fields)
            elif missing := tuple(field for field in fields if field not in step):
                step = step | self._decode(row, missing)
            if current is not None:
                current[row] = step
            for field in fields:
                if block := pending[field].add(step[field]):
                    yield field, block

    def _decode(self, row: int, fields: tuple[str, ...]) -> dict[str, Bytes]:
        """Return each field's bytes, in C order and native byte order."""
        if fields not in self._readers:
            self._readers[fields] = SameArrays(fields)
        with self._file(row).reader() as file:
            stored = self._readers[fields].read(file)
        step: dict[str, Bytes] = {}
        for field, member in zip(fields, stored, strict=True):
            npy, (usual, size) = memoryview(member), self._usual[field]
            plain = len(npy) == size and npy[: len(usual)].tobytes() == usual
            step[field] = npy[len(usual) :] if plain else self._converted(field, npy, file.name)
        return step

    def _converted(self, field: str, npy: memoryview, file: str) -> Bytes:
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
                for name, found in faults.items():
                    with found.catch(field=name):
                        member = members.get(name)
                        self._require_match(member and member.header, name, source)
                        if member and deep:
                            member.verify(file)
        except DataError as error:
            for found in faults.values():
                found.extend(error.faults)


def _fields_by_row(pending: Mapping[str, _Pending]) -> list[tuple[int, tuple[str, ...]]]:
    """Return each row that is wanted, in rising order, with the fields that want it."""
    fields: dict[int, tuple[str, ...]] = {}
    for field, queue in pending.items():
        for row in queue.rows:
            fields[row] = (*fields.get(row, ()), field)
    return sorted(fields.items())


class _Pending:
    """Collects one field's steps, which arrive in rising order, into blocks worth handing on."""

    def __init__(self, spec: Spec, rows: Rows) -> None:
        self._spec, self._steps = spec, list[Bytes]()
        self._order = rows.argsort(kind="stable")
        distinct, self._ranks, counts = np.unique(
            rows[self._order], return_inverse=True, return_counts=True
        )
        self.rows: list[int] = distinct.tolist()
        self._bounds = [0, *counts.cumsum().tolist()]
        self._per_block, self._sent = max(1, _BLOCK_BYTES // max(spec.nbytes, 1)), 0

    def add(self, step: Bytes) -> Block | None:
        self._steps.append(step)
        first, count = self._sent, len(self._steps)
        if count < self._per_block and first + count < len(self.rows):
            return None
        joined = step if count == 1 else b"".join(self._steps)
        self._steps, self._sent = [], first + count
        part = slice(self._bounds[first], self._bounds[self._sent])
        data = np.ndarray((count, *self._spec.fixed_shape), self._spec.dtype, joined)
        return Block(data, self._ranks[part] - first, self._order[part])
