"""An array of an npz file as a column."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

import rollreg as rr
from rollreg import codecs
from rollreg.codecs import FileVersion, NpzMember
from rollreg.columns import PROCESS_CACHE, Block

_INFLATED_IN_MEMORY = 16 << 20


class MemberColumn(rr.Column):
    """An array that is usually read whole, as one episode's is. Reading verifies its CRC.

    Args:
        version: The npz file.
        member: The array.
        spec: The spec of a row. Its dtype may be bfloat16 for opaque values, and text for bytes.
    """

    def __init__(self, version: FileVersion, member: NpzMember, spec: rr.Spec) -> None:
        self.version, self.member, self.spec = version, member, spec
        self.access = "direct" if member.is_stored else "episode"
        self._verified_stamp = ""

    def __len__(self) -> int:
        return self.member.header.shape[0]

    def files(self, rows: rr.Rows) -> Iterable[rr.Source]:
        return [self.version.file]

    def fingerprint(self, rows: rr.Rows) -> object:
        return self.member.entry.name, rows, self.version.stamp

    def decoded_with(self, row: int) -> range:
        return range(len(self))

    def blocks(self, rows: rr.Rows) -> Iterator[Block]:
        stamp = self.version.file.stamp()  # The CRC shows whether a newer file has the same array.
        with self.version.file.reader() as archive:
            # Verifying a stored array for each few rows of it would cost as much as inflating it.
            is_verified = stamp == self._verified_stamp
            if is_verified and self.member.is_stored and len(rows) < len(self) - 1:
                yield self._block(self.member.map(archive), rows, np.arange(len(rows)))
                return
            order = rows.argsort(kind="stable")
            rising = rows[order]
            for first, data in self.member.stream(archive):
                low, high = rising.searchsorted((first, first + len(data)))
                yield self._block(data, rising[low:high] - first, order[low:high])
        self._verified_stamp = stamp

    def _block(self, data: rr.Array, take: rr.Rows, put: rr.Rows) -> Block:
        if data.dtype.kind == "S":
            texts = np.char.decode(data[take], "utf-8", "surrogateescape")
            return Block(texts.astype(object), np.arange(len(take)), put)
        return Block(data.view(self.spec.dtype) if data.dtype.kind == "V" else data, take, put)


def for_many_episodes(column: rr.Column) -> rr.Column:
    """Return the column for an array that has the steps of many episodes."""
    if not isinstance(column, MemberColumn):
        return column
    return _RandomAccessMember(column.version, column.member, column.spec)


class _RandomAccessMember(MemberColumn):
    """An array of which each read wants only a part. It is verified when it is first read.

    A stored one is mapped. A deflated one has no random access, so it is inflated once: into
    memory if it is small, and else into a file in the cache, which is mapped.
    """

    def __init__(self, version: FileVersion, member: NpzMember, spec: rr.Spec) -> None:
        super().__init__(version, member, spec)
        self.access = "direct"

    def blocks(self, rows: rr.Rows) -> Iterator[Block]:
        if self.member.is_stored or self.member.header.nbytes > _INFLATED_IN_MEMORY:
            array = self._mapped
        else:
            array = PROCESS_CACHE.get(self, "whole", self._inflated)
        self.version.require_not_rewritten()
        yield self._block(array, rows, np.arange(len(rows)))

    def _inflated(self) -> rr.Array:
        self.version.require_unchanged(now=True)
        with self.version.file.reader() as archive:
            return self.member.read(archive)

    @cached_property
    def _mapped(self) -> rr.Array:
        file, member = self.version.file, self.member
        with file.reader() as archive:
            self.version.require_unchanged(now=True)
            if member.is_stored:
                member.verify(archive)
                return member.map(archive)

            def inflate(draft: Path) -> None:
                with draft.open("wb") as out:
                    out.write(codecs.npy_header(member.header.shape, member.header.dtype))
                    out.writelines(codecs.array_bytes(rows) for _, rows in member.stream(archive))

            path = codecs.cached_file(file, f"npz array {member.entry.name}", inflate)
        return codecs.map_npy(rr.locate(path))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_mapped"}
