"""`tf.train.Example` messages."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from rollreg.codecs import wire
from rollreg.errors import DataError
from rollreg.sources.files import Bytes
from rollreg.spec import Array

_BYTES, _FLOATS, _INTS = 1, 2, 3
_LIST_NAMES = {_BYTES: "bytes_list", _FLOATS: "float_list", _INTS: "int64_list"}


@contextmanager
def _parsing(file: object, field: str | None = None) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise DataError(f"not a valid tf.train.Example: {error}", file, field=field) from error


class Feature(NamedTuple):
    """One key of an Example, which is decoded only when asked. Lists may be packed or not."""

    key: str
    message: memoryview
    file: object

    def strings(self) -> list[memoryview]:
        """The items of a bytes_list, as views of the record."""
        with _parsing(self.file, self.key):
            return self._items(_BYTES, wire.DELIMITED)

    def floats(self) -> Array:
        """The items of a float_list, as float32. They may be a view of the record."""
        with _parsing(self.file, self.key):
            runs = self._items(_FLOATS, wire.FIXED32)
            if any(len(run) % 4 for run in runs):
                raise ValueError("a float is cut short")
            return np.frombuffer(runs[0] if len(runs) == 1 else b"".join(runs), "<f4")

    def ints(self) -> Array:
        """The items of an int64_list."""
        with _parsing(self.file, self.key):
            runs = self._items(_INTS, wire.VARINT)
            if any(run and run[-1] >= 0x80 for run in runs):
                raise ValueError("a number does not end")
            return wire.decode_varints(b"".join(runs))

    def _items(self, wanted: int, unpacked: int) -> list[memoryview]:
        items = []
        for found, outer, values in wire.fields(self.message):
            if found != wanted or outer != wire.DELIMITED:
                other = _LIST_NAMES.get(found, f"field {found}")
                raise ValueError(f"expected {_LIST_NAMES[wanted]}, found {other}")
            for number, kind, item in wire.fields(values):
                if number != 1 or kind not in (wire.DELIMITED, unpacked):
                    raise ValueError(f"a {_LIST_NAMES[wanted]} holds something else")
                items.append(item)
        return items


def parse_example(record: Bytes, file: object) -> dict[str, Feature]:
    """The features of a serialised Example. Errors name `file`."""
    features = {}
    with _parsing(file):
        for entries in _messages(memoryview(record)):
            for entry in _messages(entries):
                parts = {number: content for number, _, content in wire.fields(entry)}
                key = str(parts.get(1, b""), "utf-8")
                features[key] = Feature(key, parts.get(2, memoryview(b"")), file)
    return features


def _messages(parent: memoryview) -> Iterator[memoryview]:
    for number, kind, content in wire.fields(parent):
        if (number, kind) != (1, wire.DELIMITED):
            raise ValueError(f"unexpected field {number}")
        yield content


def encode_example(features: Mapping[str, Array | Sequence[Bytes | list[Bytes]]]) -> list[Bytes]:
    """Serialise an Example, with its keys in the given order.

    Args:
        features: An array of floats becomes a float_list, which rounds it to float32. Any other
            array becomes an int64_list. A sequence becomes a bytes_list, and an item of it that
            is a list is joined into one string.

    Returns:
        Pieces to be joined. The strings are among them as they were given, not copied.
    """
    entries: list[Bytes] = []
    for key, values in features.items():
        entry = wire.delimited(1, [key.encode()]) + wire.delimited(2, _encode_list(values))
        entries += wire.delimited(1, entry)
    return wire.delimited(1, entries)


def _encode_list(values: Array | Sequence[Bytes | list[Bytes]]) -> list[Bytes]:
    if not isinstance(values, np.ndarray):
        items: list[Bytes] = []
        for value in values:
            items += wire.delimited(1, value if isinstance(value, list) else [value])
        return wire.delimited(_BYTES, items)
    if values.dtype.kind in "biu":
        kind, packed = _INTS, wire.encode_varints(values)
    else:
        kind, packed = _FLOATS, values.astype("<f4").tobytes()
    return wire.delimited(kind, wire.delimited(1, [packed]) if packed else [])
