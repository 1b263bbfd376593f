"""The file that holds the index of some shards, beside a split that rollreg wrote or in the cache.

It has three parts. First come the tables of items, which are read only as episodes need them.
Then comes the header, compressed JSON with the features and each shard's records. The footer has
the header's size and CRC-32C, the format's version and a magic number.
"""

import json
import struct
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, Any

from crc32c import crc32c
from zlib_ng import zlib_ng

import rollreg as rr
from rollreg import codecs
from rollreg.codecs import blaming
from rollreg_rlds.index import Record, list_keys
from rollreg_rlds.schema import Leaf

VERSION = 1
_FOOTER, _MARK = struct.Struct("<QII8s"), b"rlds-idx"
_LARGEST_HEAD = 1 << 32
_COPIED_AT_ONCE = 1 << 22


def index_name(split: str) -> str:
    """Return the name of the index beside a split. TFDS does not take it for a shard."""
    return f"rollreg-{split}.index"


def finish_index(
    out: IO[bytes], leaves: Sequence[Leaf], shard_size: int, records: Sequence[Record]
) -> None:
    """Complete the index of one shard, whose tables `index_record` has written to `out`."""
    shard = {"size": shard_size, "tables_at": 0, "records": codecs.to_json(list(records))}
    head = {"features": _signatures(leaves), "keys": list_keys(leaves), "shards": [shard]}
    _write_head(out, head)


def join_indexes(paths: Iterable[Path], dest: Path) -> Path:
    """Write one index of the shards of several, which have the same fields, and return `dest`."""
    heads = []
    shards: list[Any] = []
    with dest.open("wb") as out:
        for path in paths:
            with rr.locate(path).reader() as file:
                head, size = _read_head(file)
                shards += (shard | {"tables_at": out.tell()} for shard in head.pop("shards"))
                heads.append(head)
                for at in range(0, size, _COPIED_AT_ONCE):
                    out.write(file.read(at, min(_COPIED_AT_ONCE, size - at)))
        features = [s for s in heads[0]["features"] if all(s in h["features"] for h in heads)]
        _write_head(out, heads[0] | {"features": features, "shards": shards})
    return dest


class IndexFile:
    """An index whose header has been read and verified.

    Attributes:
        file: Where it is.
        shard_sizes: The bytes that each shard had when it was indexed.

    Raises:
        DataError: It is damaged, or has a later version.
    """

    def __init__(self, file: rr.Source) -> None:
        with file.reader() as reader:
            self.file, self._head = file, _read_head(reader)[0]
        with codecs.interpreting(file):
            self.shard_sizes = [int(shard["size"]) for shard in self._head["shards"]]

    def covers(self, leaves: Sequence[Leaf]) -> bool:
        """Return whether it was made with these features, and perhaps with others too."""
        return set(_signatures(leaves)) <= set(self._head["features"])

    def tables_at(self, shard: int) -> int:
        """Return where a shard's tables start in the file."""
        return int(self._head["shards"][shard]["tables_at"])

    def records(self, shard: int, leaves: Sequence[Leaf]) -> list[Record]:
        """Return a shard's records, with what they say of these features and no others."""
        names = {name for leaf in leaves if not leaf.in_steps for name in (leaf.name, leaf.key)}
        with codecs.interpreting(self.file):
            rows = [self._head["keys"].index(key) for key in list_keys(leaves)]
            stored = (Record(*r) for r in codecs.from_json(self._head["shards"][shard]["records"]))
            return [
                r._replace(lists=r.lists[rows], meta={k: r.meta[k] for k in r.meta if k in names})
                for r in stored
            ]


def _signatures(leaves: Iterable[Leaf]) -> list[str]:
    """Return each feature's properties that the index depends on."""
    return [
        json.dumps([leaf.key, leaf.dtype.name, leaf.shape, leaf.encoding, leaf.depth])
        for leaf in leaves
    ]


def _write_head(out: IO[bytes], head: dict[str, Any]) -> None:
    data = zlib_ng.compress(json.dumps(head).encode(), 2)
    out.write(data)
    out.write(_FOOTER.pack(len(data), crc32c(data), VERSION, _MARK))


def _read_head(file: codecs.RangeReader) -> tuple[dict[str, Any], int]:
    """Return the header, and the size of the tables before it."""
    end = file.size - _FOOTER.size
    size, checksum, version, mark = _FOOTER.unpack(file.read(end, _FOOTER.size))
    if mark != _MARK or size > end:
        raise rr.DataError("truncated or corrupt: it does not end as an index does", file.name)
    if version != VERSION:
        raise rr.DataError(f"has format version {version}: upgrade rollreg to read it", file.name)
    if crc32c(data := file.read(end - size, size)) != checksum:
        raise rr.DataError("corrupt: its head fails its CRC", file.name)
    with blaming(file.name, "corrupt"):
        return dict(json.loads(zlib_ng.decompressobj().decompress(data, _LARGEST_HEAD))), end - size
