"""`tf.train.Example` messages."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rollreg.codecs import wire
from rollreg.errors import DataError
from rollreg.sources.files import Bytes
from rollreg.spec import Array

_BYTES, _FLOATS, _INTS = 1, 2, 3
_KEY_TAG = 1 << 3 | wire.DELIMITED
_LIST_NAMES = {_BYTES: "bytes_list", _FLOATS: "float_list", _INTS: "int64_list"}


class Feature(NamedTuple):
    """One key of an Example, which is decoded only when asked. Lists may be packed or not.

    Attributes:
        key: Its name.
        kind: Which kind of list it has, or 0 for none.
        lists: Undecoded views. With those of several Examples, it has their items in a row.
        file: What errors name.
    """

    key: str
    kind: int
    lists: Sequence[memoryview]
    file: object

    def strings(self) -> list[memoryview]:
        """The items of a bytes_list, as views of the record."""
        return self._items(_BYTES, None)

    def floats(self) -> Array:
        """The items of a float_list, as float32. They may be a view of the record."""
        runs = self._items(_FLOATS, wire.FIXED32)
        if any(len(run) % 4 for run in runs):
            raise _invalid("a float is cut short", self.file, self.key)
        return np.frombuffer(runs[0] if len(runs) == 1 else b"".join(runs), "<f4")

    def ints(self) -> Array:
        """The items of an int64_list."""
        runs = self._items(_INTS, wire.VARINT)
        try:
            if any(run and run[-1] >= 0x80 for run in runs):
                raise ValueError("a number does not end")
            return wire.decode_varints(b"".join(runs))
        except ValueError as error:
            raise _invalid(error, self.file, self.key) from error

    def _items(self, wanted: int, unpacked: int | None) -> list[memoryview]:
        items = []
        try:
            if self.kind and self.kind != wanted:
                raise ValueError(f"expected {_LIST_NAMES[wanted]}, found {_LIST_NAMES[self.kind]}")
            for values in self.lists:
                items += wire.repeated(values, 1, unpacked)
        except ValueError as error:
            raise _invalid(error, self.file, self.key) from error
        return items


def _invalid(cause: object, file: object, key: str | None = None) -> DataError:
    return DataError(f"not a valid tf.train.Example: {cause}", file, field=key)


def parse_example(record: Bytes, file: object) -> dict[str, Feature]:
    """The features of a serialised Example. Errors name `file`."""
    features = {}
    try:
        for entries in wire.repeated(memoryview(record), 1):
            for entry in wire.repeated(entries, 1):
                name, messages = _split_entry(entry)
                key, kind, lists = str(name, "utf-8"), 0, []
                for message in filter(None, messages):
                    if (kind := kind or message[0] >> 3) not in _LIST_NAMES:
                        raise ValueError(f"{key!r} is no kind of list")
                    lists += wire.repeated(message, kind)
                features[key] = Feature(key, kind, lists, file)
    except ValueError as error:
        raise _invalid(error, file) from error
    return features


def _split_entry(entry: memoryview) -> tuple[Bytes, list[memoryview]]:
    """The key and the value of an entry of the map. Writers put a short key first."""
    if len(entry) > 2 and entry[0] == _KEY_TAG and (end := 2 + entry[1]) < min(len(entry), 0x82):
        return entry[2:end], wire.repeated(entry[end:], 2)
    parts = [(number, content) for number, _, content in wire.fields(entry)]
    return dict(parts).get(1, b""), [content for number, content in parts if number == 2]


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
