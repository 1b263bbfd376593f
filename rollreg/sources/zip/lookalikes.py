"""Finding the same members in many small archives that differ only in their values.

Parsing a directory takes as long as inflating a small image, and holds the GIL. So one archive is
parsed, and of the others it is only checked that their directories have the same layout.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rollreg.sources.files import RangeReader
from rollreg.sources.zip.directory import (
    data_offset,
    entry_at,
    find_directory,
    record_offsets,
)
from rollreg.sources.zip.member import DEFLATED
from rollreg.spec import Array, Rows

# Where a directory record has its member's CRC, compressed size and offset, as 32-bit numbers.
_PLACE = np.add.outer([16, 20, 42], range(4)).ravel()
_DATE = slice(12, 16)
_DIRECTORY_OFFSET = slice(-6, -2)  # In the record that ends an archive.
_LARGEST_ARCHIVE = 1 << 20


class Lookalikes:
    """Finds some deflated members in archives that are laid out like one that was parsed.

    Args:
        tail: The parsed archive, from its directory to its end, as uint8.
        fixed: For each byte of that, whether another archive must have the same.
        members: For each member, the offset of its record in `tail`, and its local header's size.

    Attributes:
        tail_size: How many bytes from the end of an archive `locate` needs.
    """

    def __init__(self, tail: Array, fixed: Array, members: Sequence[tuple[int, int]]) -> None:
        self.tail_size, self._tail, self._fixed = len(tail), tail, fixed
        records, self._header_sizes = np.array(members, np.int64).T
        self._places = np.add.outer(records, _PLACE).ravel()

    @classmethod
    def of(cls, file: RangeReader, names: Sequence[str]) -> Lookalikes | None:
        """Learn from an archive, unless it is unusual or lacks a deflated member of one name."""
        if file.sequential or file.size > _LARGEST_ARCHIVE:
            return None
        directory = find_directory(file)
        tail = file.read(directory.offset, file.size - directory.offset)
        fixed, members = np.ones(len(tail), bool), {}
        fixed[_DIRECTORY_OFFSET] = False
        for at in record_offsets(tail[: directory.size], directory.members, file.name):
            fixed[at + _PLACE] = fixed[at:][_DATE] = False
            entry = entry_at(tail, at, file.name)
            if entry.name in names and entry.method == DEFLATED:
                members[entry.name] = at, data_offset(file, entry) - entry.header_offset
        if directory.comment or len(members) < len(names):
            return None
        return cls(np.frombuffer(tail, np.uint8), fixed, [members[name] for name in names])

    def locate(self, tails: Array) -> tuple[Rows, Array]:
        """Find the members of some archives, given the end of each as uint8 (archives, tail_size).

        Returns:
            int64 (archives, members, 3): where each member's stream starts and stops, and its CRC.
            And whether each archive is like the parsed one, without which those mean nothing.
        """
        numbers = tails.take(self._places, axis=1).view("<u4").reshape(len(tails), -1, 3)
        crcs, sizes, offsets = numbers.astype(np.int64).transpose(2, 0, 1)
        starts = offsets + self._header_sizes
        differ = ((tails != self._tail) & self._fixed).any(axis=1)
        is_alike = ~differ & (starts + sizes <= _LARGEST_ARCHIVE).all(axis=1)
        return np.stack([starts, starts + sizes, crcs], axis=2), is_alike
