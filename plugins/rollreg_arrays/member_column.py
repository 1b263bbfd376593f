"""One array of an npz file as a field."""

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
    """An array of an npz file, which is checked against its CRC when it is first read.

    A stored one is mapped. A deflated one has no random access, so it is inflated once: into
    memory if it is small, and else into a file in the cache, which is mapped.
    """

    def __init__(self, version: FileVersion, name: str, member: NpzMember) -> None:
        self._version, self._name, self._member = version, name, member
        self.spec = rr.Spec.infer(member.header.shape[1:], member.header.dtype)

    def __len__(self) -> int:
        return self._member.header.shape[0]

    def files(self, rows: rr.Rows) -> Iterable[rr.Source]:
        return [self._version.file]

    def fingerprint(self, rows: rr.Rows) -> object:
        return super().fingerprint(rows), self._name, self._version.stamp

    def blocks(self, rows: rr.Rows) -> Iterator[Block]:
        if self._member.is_stored or self._member.header.nbytes > _INFLATED_IN_MEMORY:
            array = self._mapped
        else:
            array = PROCESS_CACHE.get(self, "whole", self._inflated)
        self._version.require_not_rewritten()
        yield Block(array, rows, np.arange(len(rows)))

    def _inflated(self) -> rr.Array:
        self._version.require_unchanged(now=True)
        with self._version.file.reader() as archive:
            return self._member.read(archive)

    @cached_property
    def _mapped(self) -> rr.Array:
        file, member = self._version.file, self._member
        with file.reader() as archive:
            self._version.require_unchanged(now=True)
            if member.is_stored:
                member.verify(archive)
                return member.map(archive)

            def inflate(draft: Path) -> None:
                with draft.open("wb") as out:
                    out.write(codecs.npy_header(member.header.shape, member.header.dtype))
                    out.writelines(codecs.array_bytes(rows) for _, rows in member.stream(archive))

            path = codecs.cached_file(file, f"npz array {self._name}", inflate)
        return codecs.map_npy(rr.locate(path))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_mapped"}
