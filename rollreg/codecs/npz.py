"""numpy's `.npz` archives, streamed or mapped, and always checked against their CRCs."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from rollreg.codecs.npy import NpyHeader, parse_header
from rollreg.sources.files import RangeReader
from rollreg.sources.source import Source, is_litter
from rollreg.sources.zip.directory import ZipEntry, list_entries
from rollreg.sources.zip.member import STORED, MemberStream, is_quicker_whole, read_member
from rollreg.spec import Array

# Enough to outweigh the Python that handles a block, and yet still in the CPU's cache. Inflated
# blocks are smaller, since malloc gives larger ones back to the system each time.
_MAPPED_BLOCK, _INFLATED_BLOCK = 16 << 20, 1 << 20


class NpzMember(NamedTuple):
    """One array of an npz archive, as `list_npz` returns it.

    Each method takes the open archive, and raises a `DataError` that names it if it is damaged.

    Attributes:
        entry: Its record in the zip's directory.
        header: Its shape and dtype. They are unverified until the array has been read.
    """

    entry: ZipEntry
    header: NpyHeader

    @property
    def comment(self) -> bytes:
        """The member's zip comment, which numpy ignores."""
        return self.entry.comment

    @property
    def is_stored(self) -> bool:
        """Whether the member is uncompressed, so that `map` can view it in place."""
        return self.entry.method == STORED

    def read(self, file: RangeReader) -> Array:
        """Read the whole array, and check its CRC. Do not write to the result."""
        self._require_plain(file)
        return self.header.view(memoryview(read_member(file, self.entry))[self.header.offset :])

    def verify(self, file: RangeReader) -> None:
        """Check the member's CRC, without keeping its data in memory."""
        MemberStream(file, self.entry).finish()

    def map(self, file: RangeReader) -> Array:
        """View an uncompressed array in place, read-only, without checking its CRC."""
        start = MemberStream(file, self.entry).start + self.header.offset
        return self.header.view(file.map(start, self.header.nbytes))

    def stream(self, file: RangeReader) -> Iterator[tuple[int, Array]]:
        """Read the array in blocks of rows, so that a large one needs little memory.

        Yields:
            The number of a block's first row, and its rows. The CRC is checked after the last
            block, so use nothing that was made of them until the iteration has ended.
        """
        header, block_bytes = self.header, _MAPPED_BLOCK if self.is_stored else _INFLATED_BLOCK
        if header.fortran_order or header.nbytes <= block_bytes or is_quicker_whole(self.entry):
            yield 0, self.read(file)
            return
        self._require_plain(file)
        stream = MemberStream(file, self.entry)
        stream.read(header.offset)
        count, row_bytes = header.shape[0], header.nbytes // header.shape[0]
        step = max(1, block_bytes // row_bytes)
        for first in range(0, count, step):
            rows = min(step, count - first)
            block = header._replace(shape=(rows, *header.shape[1:]))
            yield first, block.view(stream.read(rows * row_bytes))
        stream.finish()

    def _require_plain(self, file: RangeReader) -> None:
        self.header.require_plain(f"{file.name}:{self.entry.name}", self.entry.size)


def list_npz(file: RangeReader, only: Collection[str] | None = None) -> dict[str, NpzMember]:
    """List the arrays of an npz archive, reading only their headers.

    Args:
        file: The open archive.
        only: The names to look for. One that the archive lacks is left out. By default, all.

    Returns:
        Each array by its name, without `.npy`, in the archive's order.

    Raises:
        DataError: If it is no zip archive, or a header is damaged or does not fit its member.
    """
    members = {}
    for name, entry in list_entries(file).items():
        key = name.removesuffix(".npy")
        if (
            key != name
            and (only is None or key in only)
            and not any(map(is_litter, name.split("/")))
        ):
            place = f"{file.name}:{name}"
            header = parse_header(MemberStream(file, entry).read, place)
            if not header.dtype.hasobject:
                header.require_plain(place, entry.size)
            members[key] = NpzMember(entry, header)
        elif key == name:
            MemberStream(file, entry)  # Its header shows whether the name lost a bit.
    return members


def scan_npz(source: Source) -> tuple[dict[str, NpzMember], dict[str, Any]]:
    """List an npz file's arrays, and read those that are a single value.

    Args:
        source: The file.

    Returns:
        The members that have rows, as `list_npz` gives them, and the Python value of each 0-d
        member. A pickled value is left unread.

    Raises:
        DataError: If the file is missing or damaged.
    """
    with source.reader() as file:
        members = list_npz(file)
        single = {
            name: member.read(file).item()
            for name, member in members.items()
            if not member.header.shape and not member.header.dtype.hasobject
        }
    return {name: member for name, member in members.items() if member.header.shape}, single
