"""A pickle's arrays, unpacked into the cache since a pickle can only be read whole.

The cached file has the arrays' bytes, then an index in JSON, and then the index's length.
"""

import json
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np

import rollreg as rr
from rollreg import codecs
from rollreg.codecs import FileVersion
from rollreg.columns import Block
from rollreg_arrays.flattening import Flattened

MAX_PICKLE_BYTES = 16 << 30
_ALIGNMENT, _LENGTH_BYTES = 64, 8
_MAX_MAPPED_FILES = 4096


def list_pickle(id: str, file: rr.Source, layout: str | None = None) -> rr.Tree:
    """Return a pickle's arrays, unpacking them if the cache lacks them."""
    version = FileVersion(file)
    content = _mapped(file, version.stamp, layout)
    length = int.from_bytes(content[-_LENGTH_BYTES:], "little")
    with codecs.interpreting(file):
        index = codecs.from_json(
            json.loads(bytes(content[-_LENGTH_BYTES - length : -_LENGTH_BYTES]))
        )
        arrays = {
            path: _Unpickled(version, layout, *entry) for path, entry in index["arrays"].items()
        }
    return rr.Tree(id, file, arrays, index["values"], unread=index["unread"])


@lru_cache(maxsize=_MAX_MAPPED_FILES)
def _mapped(file: rr.Source, stamp: str, layout: str | None) -> memoryview:
    """Map the unpacked form of one version of a pickle."""

    def unpack(draft: Path) -> None:
        if file.size > MAX_PICKLE_BYTES:
            raise rr.DataError("is over 16 GiB, which is the limit for a pickle", file)
        read = codecs.read_pickled_npy if file.suffix.lower() == ".npy" else codecs.read_pickle
        found, entries = Flattened(read(file), file, layout), {}
        with draft.open("wb") as out:
            for path, array in found.arrays.items():
                out.write(bytes(-out.tell() % _ALIGNMENT))
                entries[path] = out.tell(), array.shape, array.dtype.str
                out.write(codecs.array_bytes(array))
            index = {"arrays": entries, "values": found.values, "unread": found.unread}
            text = json.dumps(codecs.to_json(index)).encode()
            out.write(text + len(text).to_bytes(_LENGTH_BYTES, "little"))

    return rr.locate(codecs.cached_file(file, f"unpacked pickle v1, layout {layout}", unpack)).map()


class _Unpickled(rr.Column):
    """One array, which lies at an offset in the unpacked file."""

    def __init__(
        self,
        version: FileVersion,
        layout: str | None,
        offset: int,
        shape: tuple[int, ...],
        dtype: str,
    ) -> None:
        self._version, self._offset, self._shape, self._dtype = version, offset, shape, dtype
        self._layout, self.spec = layout, rr.Spec.infer(shape[1:], dtype)

    def __len__(self) -> int:
        return self._shape[0]

    def blocks(self, rows: rr.Rows) -> Iterator[Block]:
        self._version.require_unchanged()
        content = _mapped(self._version.file, self._version.stamp, self._layout)
        yield Block(
            np.ndarray(self._shape, self._dtype, content, self._offset), rows, np.arange(len(rows))
        )

    def files(self, rows: rr.Rows) -> Iterable[rr.Source]:
        return [self._version.file]

    def fingerprint(self, rows: rr.Rows) -> object:
        return self._offset, self._layout, rows, self._version.stamp
