"""Where each episode of a shard is, and what it holds."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
from crc32c import crc32c

import rollreg as rr
from rollreg import codecs
from rollreg_rlds.schema import TEXT, Leaf
from rollreg_rlds.values import Shape, Values

PLAIN_DTYPES = {bool: np.dtype(bool), int: np.dtype("i8"), float: np.dtype("f8"), str: TEXT}
LARGEST_PADDED = 1 << 31
READ_WHOLE = 1 << 16  # A smaller record is read and verified whole, which is quicker than in parts.
NO_TABLE = -1


class StoredList(NamedTuple):
    """One key's list in a record. The checksums are CRC-32C, and 0 in a record that is read whole.

    Attributes:
        kind: Which kind of list it is, or 0 if it is empty.
        start: Where its content starts in the record.
        stop: Where that ends.
        checksum: The checksum of the content.
        table_at: Where its `string_table` is among the shard's tables, or `NO_TABLE`.
        table_checksum: The checksum of that table.
    """

    kind: int = 0
    start: int = 0
    stop: int = 0
    checksum: int = 0
    table_at: int = NO_TABLE
    table_checksum: int = 0


class Record(NamedTuple):
    """One episode.

    Attributes:
        offset: Where it starts in its shard.
        size: Its bytes, with their framing.
        checksum: Its trailing CRC, which shows whether the record has been replaced.
        lists: A `StoredList` for each of `list_keys`, as the rows of an array.
        steps: Its length.
        meta: The features outside `steps`.
        extents: `Values.extent` of each field whose stated shape has an unknown dimension.
    """

    offset: int
    size: int
    checksum: bytes
    lists: rr.Rows
    steps: int
    meta: dict[str, Any]
    extents: dict[str, tuple[Shape, bool]]


def list_keys(leaves: Iterable[Leaf]) -> list[str]:
    """Return the keys of an Example that hold the fields."""
    return [key for leaf in leaves if leaf.in_steps for key in leaf.keys.all]


def index_record(
    record: memoryview, offset: int, file: str, leaves: Sequence[Leaf], tables: IO[bytes]
) -> Record:
    """Verify a whole record against its CRC and the features, and return its index.

    Args:
        record: Its bytes, with their framing.
        offset: Where it starts in its shard.
        file: The shard, which errors name.
        leaves: The features that it has to hold.
        tables: Gets the `string_table` of each list that has a string for each step.
    """
    example = _Example(codecs.parse_example(codecs.record_payload(record, offset, file), file))
    example.file = file
    in_parts, keys = len(record) >= READ_WHOLE, {leaf.key for leaf in leaves}
    counts, meta, extents, lists = {}, {}, {}, []
    for leaf in leaves:
        try:
            if leaf.in_steps:
                table = _table_of(example[leaf.key]) if in_parts and leaf.has_step_strings else None
                counts[leaf.name], extent = _measure(leaf, example, table)
                if None in leaf.row_shape:
                    extents[leaf.name] = extent
                for key in leaf.keys.all:
                    lists.append(_stored_list(example[key], record, table, tables))
            elif not leaf.optional or leaf.keys.items in example:
                name = leaf.key if leaf.name in keys else leaf.name
                meta[name] = _metadata(leaf, Values(leaf, example.__getitem__, file), file)
        except rr.DataError as error:
            raise rr.DataError(error.faults[0].message, file, field=leaf.name) from error
    steps = Counter(counts.values()).most_common(1)[0][0]
    for name in (name for name, count in counts.items() if count != steps):
        raise rr.DataError(f"expected {steps} steps, found {counts[name]}", file, field=name)
    checksum = bytes(record[-4:])
    return Record(offset, len(record), checksum, np.array(lists, np.int64), steps, meta, extents)


class _Example(dict[str, codecs.Feature]):
    """A record's features, where a key that it lacks is a fault of the file."""

    file: str

    def __missing__(self, key: str) -> codecs.Feature:
        raise rr.DataError(f"the record lacks the key {key!r}", self.file)


def _content(feature: codecs.Feature) -> memoryview:
    lists = list(filter(None, feature.lists))
    if len(lists) > 1:
        raise rr.DataError(f"the list of {feature.key!r} is stored in pieces", feature.file)
    return lists[0] if lists else memoryview(b"")


def _table_of(feature: codecs.Feature) -> rr.Array | None:
    return feature.string_table() if _content(feature) else None


def _measure(
    leaf: Leaf, example: _Example, table: rr.Array | None
) -> tuple[int, tuple[Shape, bool]]:
    """Return a field's number of steps, and its `Values.extent`."""
    if table is None or None in leaf.shape:
        values = Values(leaf, example.__getitem__, example.file)
        return len(values), values.extent()
    whole = example[leaf.key]
    first = whole._replace(lists=[_content(whole)[: table[1, 0]]])
    return len(table) - 1, Values(leaf, lambda key: first, example.file).extent()


def _stored_list(
    feature: codecs.Feature, record: memoryview, table: rr.Array | None, tables: IO[bytes]
) -> StoredList:
    if not (content := _content(feature)):
        return StoredList()
    address, origin = (np.frombuffer(data, np.uint8).ctypes.data for data in (content, record))
    place = feature.kind, address - origin, address - origin + len(content)
    if table is None:
        return StoredList(*place, crc32c(content) if len(record) >= READ_WHOLE else 0)
    table_at, data = tables.tell(), codecs.array_bytes(table.astype("<u4", copy=False))
    tables.write(data)
    return StoredList(*place, int(table[-1, 1]), table_at, crc32c(data))


def _metadata(leaf: Leaf, values: Values, file: str) -> Any:
    if not leaf.depth and len(values) != 1:
        raise rr.DataError(f"expected one value, found {len(values)}", file)
    if not leaf.depth and leaf.encoding == "image":
        return values.first_bytes()  # Every episode's pixels at once would not fit in memory.
    (shape, regular), rows = values.extent(), np.arange(len(values))
    if not regular and len(rows) * math.prod(shape) > LARGEST_PADDED:
        raise rr.DataError(f"cannot be padded to {shape}", file)
    array = values.rows(rows, shape) if regular else values.padded(rows, shape)[0]
    if leaf.depth:
        return array
    return array.item() if not shape and array.dtype in PLAIN_DTYPES.values() else array[0]
