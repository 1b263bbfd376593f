"""Where each episode of a shard is, and what it holds. That takes one pass, so it is cached."""

import hashlib
import json
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import rollreg as rr
from rollreg import codecs
from rollreg_rlds.info import FILE, Shard
from rollreg_rlds.schema import TEXT, Leaf
from rollreg_rlds.values import Place, Values

VERSION = 2
PLAIN_DTYPES = {bool: np.dtype(bool), int: np.dtype("i8"), float: np.dtype("f8"), str: TEXT}
LARGEST_PADDED = 1 << 31


class Record(NamedTuple):
    """One episode.

    Attributes:
        offset: In its shard.
        size: Its bytes, with their framing.
        checksum: Its last bytes, which tell it from another record in its place.
        lists: For each of `list_keys`, the list's kind, and its start and stop in the record.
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
    extents: dict[str, tuple[Place, bool]]


class ShardIndex(NamedTuple):
    """A shard's episodes, and why any that should follow them cannot be found."""

    records: list[Record | rr.DataError]
    cut_short: rr.DataError | None = None


class _UnsoundError(Exception):
    """Keeps an index out of the cache: its faults may pass, as a network's do."""

    def __init__(self, index: ShardIndex) -> None:
        self.index = index


def index_shard(shard: Shard, leaves: Sequence[Leaf]) -> ShardIndex:
    """The index of a shard, which has been checked against the length that is stated for it."""
    try:
        _ = shard.file.size
        found = _cached(shard.file, leaves)
    except _UnsoundError as error:
        found = error.index
    except rr.DataError as error:
        found = ShardIndex([], rr.DataError.of(*error.faults))
    count = len(found.records)
    problem = f"holds {count} episodes, but {FILE} says {shard.episodes}"
    if count > shard.episodes or (found.cut_short and count == shard.episodes):
        raise found.cut_short or rr.DataError(problem, shard.file)
    if count < shard.episodes and not found.cut_short:
        return ShardIndex(found.records, rr.DataError(f"truncated: {problem}", shard.file))
    return found


def _cached(file: rr.Source, leaves: Sequence[Leaf]) -> ShardIndex:
    def build(draft: Path) -> None:
        found = _scan(file, leaves)
        if found.cut_short or not all(isinstance(r, Record) for r in found.records):
            raise _UnsoundError(found)
        draft.write_text(json.dumps(codecs.to_json(found.records)))

    features = hashlib.sha256(ascii(list(leaves)).encode()).hexdigest()[:16]
    path = codecs.cached_file(file, f"RLDS index v{VERSION} of features {features}", build)
    return ShardIndex([Record(*r) for r in codecs.from_json(codecs.read_json(rr.locate(path)))])


def _scan(source: rr.Source, leaves: Sequence[Leaf]) -> ShardIndex:
    records: list[Record | rr.DataError] = []
    try:
        with source.reader() as file:
            for offset, size in codecs.walk_records(file):
                try:
                    records.append(_record(file, offset, size, leaves))
                except rr.DataError as error:
                    records.append(rr.DataError.of(*error.faults))  # Its frames hold the record.
    except rr.DataError as error:
        return ShardIndex(records, rr.DataError.of(*error.faults))
    return ShardIndex(records)


def list_keys(leaves: Iterable[Leaf]) -> list[str]:
    """The keys of an Example that hold the fields."""
    keys = (leaf.keys for leaf in leaves if leaf.in_steps)
    return [key for items, lengths, shapes in keys for key in (items, *lengths, *shapes)]


def _record(file: codecs.RangeReader, offset: int, size: int, leaves: Sequence[Leaf]) -> Record:
    record = file.read(offset, size)
    example = codecs.parse_example(codecs.record_payload(record, offset, file.name), file.name)

    def feature(key: str) -> codecs.Feature:
        if key not in example:
            raise rr.DataError(f"the record lacks the key {key!r}", file.name)
        return example[key]

    keys = {leaf.key for leaf in leaves}
    counts, meta, extents = {}, {}, {}
    for leaf in leaves:
        try:
            if leaf.in_steps:
                values = Values(leaf, feature, file.name)
                counts[leaf.name], extent = len(values), values.extent()
                if None in leaf.row_shape:
                    extents[leaf.name] = extent
            elif not leaf.optional or leaf.keys.items in example:
                name = leaf.key if leaf.name in keys else leaf.name
                meta[name] = _metadata(leaf, Values(leaf, feature, file.name), file.name)
        except rr.DataError as error:
            raise rr.DataError(error.faults[0].message, file.name, field=leaf.name) from error
    steps = Counter(counts.values()).most_common(1)[0][0]
    for name in (name for name, count in counts.items() if count != steps):
        raise rr.DataError(f"expected {steps} steps, found {counts[name]}", file.name, field=name)
    lists = np.array([_locate(example[key], record) for key in list_keys(leaves)], np.int64)
    return Record(offset, size, record[-4:], lists, steps, meta, extents)


def _locate(feature: codecs.Feature, record: bytes) -> tuple[int, int, int]:
    if not (lists := list(filter(None, feature.lists))):
        return 0, 0, 0
    if len(lists) > 1:
        raise rr.DataError(f"the list of {feature.key!r} is stored in pieces", feature.file)
    start, origin = (np.frombuffer(data, np.uint8).ctypes.data for data in (lists[0], record))
    return feature.kind, start - origin, start - origin + len(lists[0])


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
