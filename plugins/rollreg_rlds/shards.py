"""Getting each shard's index: from beside it, from the cache, or by reading the shard through."""

import hashlib
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

import rollreg as rr
from rollreg import codecs
from rollreg.codecs import is_data_fault
from rollreg_rlds import index_file
from rollreg_rlds.index import Record, index_record
from rollreg_rlds.index_file import IndexFile
from rollreg_rlds.info import FILE, Shard
from rollreg_rlds.schema import Leaf

FRAMING = 16  # The bytes around each record's Example.
_QUICK_TO_SCAN = 32 << 20
_WORTH_MAPPING = 32 << 20  # A smaller record is copied, which is safe if its file shrinks.


@dataclass(frozen=True, eq=False)
class ShardFile:
    """How to read a shard.

    Attributes:
        file: The shard.
        gzipped: Whether offsets count through its inflated content.
        index: The file that has its tables of items, if they were kept.
        tables_at: Where they start there.
        scanned: Whether its records were verified when they were indexed, on this machine.
    """

    file: rr.Source
    gzipped: bool = False
    index: rr.Source | None = None
    tables_at: int = 0
    scanned: bool = True

    def content(self) -> rr.Source:
        """Return the file that holds the records: the shard, or its inflated copy in the cache."""
        return codecs.gunzipped(self.file) if self.gzipped else self.file


class ShardIndex(NamedTuple):
    """A shard's episodes, and the error that ended the scan early, if any."""

    shard: ShardFile
    records: Sequence[Record | rr.DataError] = ()
    cut_short: rr.DataError | None = None


class _DamagedShardError(Exception):
    """Keeps the index of a damaged shard out of the cache, which has no place for faults."""

    def __init__(self, index: ShardIndex) -> None:
        self.index = index


def index_beside(
    folder: rr.Source, split: str, shards: int, leaves: Sequence[Leaf]
) -> IndexFile | None:
    """Return the index that rollreg wrote with a split, if it still fits and saves time.

    A small local split is read through anyway, since that finds its damage at once.
    """
    if not (file := folder / index_file.index_name(split)).exists():
        return None
    try:
        index = IndexFile(file)
    except rr.DataError as error:
        if not is_data_fault(error):
            raise
        message = f"{error}. The shards are read through instead"
        warnings.warn(message, rr.RollregWarning, stacklevel=2)
        return None
    saves_time = folder.is_remote or sum(index.shard_sizes) > _QUICK_TO_SCAN
    return (
        index if saves_time and len(index.shard_sizes) == shards and index.covers(leaves) else None
    )


def index_shard(
    shard: Shard, number: int, leaves: Sequence[Leaf], beside: IndexFile | None
) -> ShardIndex:
    """Return the index of a shard, checked against the number of episodes that is stated for it.

    Args:
        shard: Its file, and that number.
        number: Its position among the split's shards.
        leaves: The features to index.
        beside: The split's own index, which is used if the shard still has the size that it had.
    """
    file = stored_file(shard)
    try:
        size = file.size
        if beside and beside.shard_sizes[number] == size:
            own = ShardFile(file, False, beside.file, beside.tables_at(number), scanned=False)
            found = ShardIndex(own, beside.records(number, leaves))
        else:
            found = _cached(file, leaves)
    except _DamagedShardError as error:
        found = error.index
    except rr.DataError as error:
        found = ShardIndex(ShardFile(file), [], _without_frames(error))
    count = len(found.records)
    problem = f"holds {count} episodes, but {FILE} says {shard.episodes}"
    if count > shard.episodes or (found.cut_short and count == shard.episodes):
        raise found.cut_short or rr.DataError(problem, file)
    if count < shard.episodes and not found.cut_short:
        return found._replace(cut_short=rr.DataError(f"truncated: {problem}", file))
    return found


def stored_file(shard: Shard) -> rr.Source:
    """Return a shard's file, which the `gzip` command leaves with `.gz` after its name."""
    zipped = shard.file.parent / f"{shard.file.name}.gz"
    return zipped if not shard.file.exists() and zipped.exists() else shard.file


def _cached(file: rr.Source, leaves: Sequence[Leaf]) -> ShardIndex:
    with file.reader() as reader:
        shard = ShardFile(file, codecs.is_gzipped(reader))

    def build(draft: Path) -> None:
        with draft.open("wb") as out:
            found = _scan(shard, leaves, out)
            sound = [record for record in found.records if isinstance(record, Record)]
            if found.cut_short or len(sound) < len(found.records):
                raise _DamagedShardError(found)
            index_file.finish_index(out, leaves, file.size, sound)

    features = hashlib.sha256(ascii(list(leaves)).encode()).hexdigest()[:16]
    purpose = f"RLDS index file v{index_file.VERSION} of features {features}"
    index = IndexFile(rr.locate(codecs.cached_file(file, purpose, build)))
    return ShardIndex(ShardFile(file, shard.gzipped, index.file), index.records(0, leaves))


def _scan(shard: ShardFile, leaves: Sequence[Leaf], tables: IO[bytes]) -> ShardIndex:
    records: list[Record | rr.DataError] = []
    try:
        with shard.content().reader() as file:
            file.name = str(shard.file)
            for offset, size in codecs.walk_records(file):
                try:
                    record = whole_record(file, offset, size)
                    records.append(index_record(record, offset, file.name, leaves, tables))
                except rr.DataError as error:
                    records.append(_without_frames(error))
    except rr.DataError as error:
        return ShardIndex(shard, records, _without_frames(error))
    return ShardIndex(shard, records)


def whole_record(file: codecs.RangeReader, offset: int, size: int) -> memoryview:
    """Return a record's bytes, unverified. A large one is mapped, so that it takes no memory."""
    if size > codecs.ExampleWriter.LIMIT + FRAMING:
        problem = f"corrupt: the record at offset {offset} is over 2 GB, more than an Example holds"
        raise rr.DataError(problem, file.name)
    return file.map(offset, size) if size > _WORTH_MAPPING else memoryview(file.read(offset, size))


def _without_frames(error: rr.DataError) -> rr.DataError:
    """Return a copy of a data error without its traceback, which keeps the record in memory."""
    if not is_data_fault(error):
        raise error
    return rr.DataError.of(*error.faults)
