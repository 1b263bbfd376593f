"""The records that say what a zip archive holds.

`zipfile` makes an object for every member, which costs gigabytes for CALVIN's download and
more time than inflating for its small frames. These functions parse only what is asked for.
"""

from __future__ import annotations

import struct
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import NamedTuple

from rollreg.errors import DataError
from rollreg.sources.files import Bytes, RangeReader

_END = struct.Struct("<4s6xHIIH")
_END64_LOCATOR = struct.Struct("<4s4xQ4x")
_END64 = struct.Struct("<4s28xQQQ")
_CENTRAL = struct.Struct("<4s4xHH4xIIIHHH8xI")
_CENTRAL_LENGTHS = struct.Struct("<4s24xHHH")
_LOCAL = struct.Struct("<4s2xHH4xIIIHH")
_LOCAL_LENGTHS = struct.Struct("<4s22xHH")
_EXTRA = struct.Struct("<HH")
_IN_ZIP64_EXTRA = 0xFFFFFFFF
_SIZES_FOLLOW_DATA = 0x08
_LARGEST_DIRECTORY = 4 << 30  # Some 40 million members.


class ZipEntry(NamedTuple):
    """One member of an archive."""

    name: str
    flags: int
    method: int
    crc: int
    compressed_size: int
    size: int
    header_offset: int
    comment: bytes = b""


class Directory(NamedTuple):
    """Where an archive's central directory is."""

    offset: int
    size: int
    members: int
    comment: bytes


def find_directory(file: RangeReader) -> Directory:
    """Read the record at the end of an archive."""
    return _directory_and_tail(file)[0]


def _directory_and_tail(file: RangeReader) -> tuple[Directory, bytes]:
    # The first try holds a small archive's whole directory; the second, the longest comment.
    for reach in (2048, _END.size + 0xFFFF):
        start = max(0, file.size - reach)
        tail = file.read(start, file.size - start)
        at = tail.rfind(b"PK\5\6", 0, max(0, len(tail) - _END.size + 4))
        if at >= 0:
            break
    else:
        raise DataError("truncated, or not a zip archive: it has no end record", file.name)
    _, members, size, offset, comment_size = _END.unpack_from(tail, at)
    end = start + at
    if end >= _END64_LOCATOR.size and offset + size != end:
        locator = file.read(end - _END64_LOCATOR.size, _END64_LOCATOR.size)
        magic, end = _END64_LOCATOR.unpack(locator)
        if magic != b"PK\6\7":
            raise _corrupt(file.name)
        _, members, size, offset = _END64.unpack(file.read(end, _END64.size))
    if offset + size != end or members * _CENTRAL.size > size:
        raise _corrupt(file.name)
    # A length that takes in the members too must be refused before that much is read.
    if size > len(tail) and file.read(offset, 4) != b"PK\1\2":
        raise _corrupt(file.name)
    if size > _LARGEST_DIRECTORY:
        raise DataError(f"its zip directory has {size} bytes, and the limit is 4 GiB", file.name)
    return Directory(offset, size, members, tail[at + _END.size :][:comment_size]), tail


def record_offsets(records: Bytes, members: int, archive: str) -> Iterator[int]:
    """Yield the offset of each record of a central directory."""
    at = found = 0
    while at + _CENTRAL.size <= len(records):
        magic, name_size, extra_size, comment_size = _CENTRAL_LENGTHS.unpack_from(records, at)
        if magic != b"PK\1\2":
            break
        yield at
        at += _CENTRAL.size + name_size + extra_size + comment_size
        found += 1
    if at != len(records) or (found - members) % 0x10000:  # Old tools let the count wrap.
        raise _corrupt(archive)


def name_at(records: Bytes, at: int) -> str:
    """Return the name in the record that starts at `at`."""
    start = at + _CENTRAL.size
    return _decode(bytes(records[start : start + (records[at + 28] | records[at + 29] << 8)]))


def entry_at(records: Bytes, at: int, archive: str) -> ZipEntry:
    """Return the member whose record starts at `at`."""
    _, flags, method, crc, compressed, size, name_size, extra_size, comment_size, offset = (
        _CENTRAL.unpack_from(records, at)
    )
    extra = at + _CENTRAL.size + name_size
    comment = extra + extra_size
    if _IN_ZIP64_EXTRA in (size, compressed, offset):
        size, compressed, offset = _widen(records[extra:comment], archive, size, compressed, offset)
    text = bytes(records[comment : comment + comment_size])
    return ZipEntry(name_at(records, at), flags, method, crc, compressed, size, offset, text)


def list_entries(file: RangeReader, only: Collection[str] | None = None) -> dict[str, ZipEntry]:
    """Return the members of a small archive, or `only` those of them, by name and in order."""
    if only is not None and file.sequential and (found := _from_the_front(file, only)):
        return found
    directory, tail = _directory_and_tail(file)
    start = directory.offset - (file.size - len(tail))
    records: Bytes
    if start >= 0:
        records = tail[start : start + directory.size]
    else:
        records = file.map(directory.offset, directory.size)
    entries: dict[str, ZipEntry] = {}
    for at in record_offsets(records, directory.members, file.name):
        if only is None or name_at(records, at) in only:
            entry = entry_at(records, at, file.name)
            if entries.setdefault(entry.name, entry) is not entry:
                raise DataError(f"holds two members named {entry.name!r}", file.name)
    return entries


def data_offset(file: RangeReader, entry: ZipEntry) -> int:
    """Return where a member's bytes start. Its local header must agree with the directory."""
    magic, name_size, extra_size = _LOCAL_LENGTHS.unpack(
        file.read(entry.header_offset, _LOCAL.size)
    )
    name = entry.header_offset + _LOCAL.size
    if magic != b"PK\3\4" or _decode(file.read(name, name_size)) != entry.name:
        raise DataError(f"corrupt: the header of {entry.name!r} is damaged", file.name)
    start: int = name + name_size + extra_size
    file.require(start, entry.compressed_size)
    return start


def _from_the_front(file: RangeReader, names: Collection[str]) -> dict[str, ZipEntry] | None:
    """Find members by their local headers, so as not to inflate an outer zip up to the end."""
    found: dict[str, ZipEntry] = {}
    offset = 0
    while len(found) < len(names):
        entry, start = _local_entry(file, offset)
        if entry is None or entry.flags & _SIZES_FOLLOW_DATA:
            return None
        if entry.name in names:
            found[entry.name] = entry
        offset = start + entry.compressed_size
    return found


def _local_entry(file: RangeReader, offset: int) -> tuple[ZipEntry | None, int]:
    head = file.read(offset, _LOCAL.size)
    magic, flags, method, crc, compressed, size, name_size, extra_size = _LOCAL.unpack(head)
    if magic != b"PK\3\4":
        return None, offset
    rest = file.read(offset + _LOCAL.size, name_size + extra_size)
    if _IN_ZIP64_EXTRA in (size, compressed):
        size, compressed = _widen(rest[name_size:], file.name, size, compressed)
    entry = ZipEntry(_decode(rest[:name_size]), flags, method, crc, compressed, size, offset)
    return entry, offset + _LOCAL.size + len(rest)


def _widen(extra: Bytes, archive: str, *values: int) -> list[int]:
    """Replace the values that did not fit 32 bits with those in the Zip64 extra field."""
    at = 0
    while at + _EXTRA.size <= len(extra):
        tag, size = _EXTRA.unpack_from(extra, at)
        at += _EXTRA.size
        needed = values.count(_IN_ZIP64_EXTRA)
        if tag == 1 and 8 * needed <= min(size, len(extra) - at):
            wide = iter(struct.unpack_from(f"<{needed}Q", extra, at))
            return [next(wide) if value == _IN_ZIP64_EXTRA else value for value in values]
        at += size
    raise _corrupt(archive)


@lru_cache(maxsize=256)  # The files of a dataset have the same members.
def _decode(name: bytes) -> str:
    try:  # macOS writes UTF-8 without setting the flag for it.
        text = name.decode()
    except UnicodeDecodeError:
        text = name.decode("cp437")
    return text.replace("\\", "/").removeprefix("./")


def _corrupt(archive: str) -> DataError:
    return DataError("corrupt: the zip directory is damaged", archive)
