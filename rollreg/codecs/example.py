"""Parsing and serialising `tf.train.Example` messages."""

from __future__ import annotations

import array
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from crc32c import crc32c

from rollreg.codecs import wire
from rollreg.errors import DataError
from rollreg.sources.files import Bytes
from rollreg.spec import Array

BYTES_LIST, FLOAT_LIST, INT64_LIST = 1, 2, 3
_FIRST_FIELD_TAG = 1 << 3 | wire.DELIMITED
_LIST_NAMES = {BYTES_LIST: "bytes_list", FLOAT_LIST: "float_list", INT64_LIST: "int64_list"}


class Feature(NamedTuple):
    """One key of an Example, which is decoded only when asked. Lists may be packed or not.

    Attributes:
        key: Its name in the Example.
        kind: 1 for a bytes_list, 2 for a float_list, 3 for an int64_list, or 0 for none.
        lists: The list's undecoded bytes, in pieces. Given the pieces of several Examples, the
            methods return all their items in a row.
        file: What errors name.
    """

    key: str
    kind: int
    lists: Sequence[memoryview]
    file: object

    def strings(self) -> list[memoryview]:
        """Return a bytes_list's items as views of the record. Another kind is a `DataError`."""
        return self._items(BYTES_LIST, None)

    def floats(self) -> Array:
        """Return a float_list as float32, perhaps a view. Another kind is a `DataError`."""
        runs = self._items(FLOAT_LIST, wire.FIXED32)
        if any(len(run) % 4 for run in runs):
            raise _invalid("a float is cut short", self.file, self.key)
        return np.frombuffer(runs[0] if len(runs) == 1 else b"".join(runs), "<f4")

    def ints(self) -> Array:
        """Return an int64_list as an array. Another kind is a `DataError`."""
        runs = self._items(INT64_LIST, wire.VARINT)
        try:
            if any(run and run[-1] >= 0x80 for run in runs):
                raise ValueError("a number does not end")
            return wire.decode_varints(b"".join(runs))
        except ValueError as error:
            raise _invalid(error, self.file, self.key) from error

    def string_table(self) -> Array | None:
        """Return where each item of a bytes_list starts, or None if it is malformed.

        Returns:
            uint32 (items + 1, 2). Row i has the offset of item i, and the CRC-32C of all the bytes
            before it. So `crc32c(run, crc_before) == crc_after` verifies any run of items.
        """
        strings = memoryview(b"".join(self.lists) if len(self.lists) != 1 else self.lists[0])
        table, at, checksum = array.array("I", [0, 0]), 0, 0
        while at < len(strings):
            try:
                size, start = wire.read_varint(strings, at + 1)
            except ValueError:
                return None
            if strings[at] != _FIRST_FIELD_TAG or start + size > len(strings):
                return None
            at, checksum = start + size, crc32c(strings[at : start + size], checksum)
            table.extend((at, checksum))
        return np.frombuffer(table, np.uint32).reshape(-1, 2)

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
    """Return the features of a serialised Example by key, without decoding or copying them.

    Raises:
        DataError: `record` is not an Example. The error names `file`.
    """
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
    """Return the key and the value of an entry of the map. Writers put a short key first."""
    starts_with_key = len(entry) > 2 and entry[0] == _FIRST_FIELD_TAG
    if starts_with_key and (end := 2 + entry[1]) < min(len(entry), 0x82):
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
    return example_of_lists({key: _encode_list(values) for key, values in features.items()})


def example_of_lists(lists: Mapping[str, list[Bytes]]) -> list[Bytes]:
    """Return the pieces of an Example, given the pieces of each key's serialised list."""
    entries: list[Bytes] = []
    for key, pieces in lists.items():
        entries += wire.delimited(1, wire.delimited(1, [key.encode()]) + wire.delimited(2, pieces))
    return wire.delimited(1, entries)


def list_kind(numbers: Array) -> int:
    """Return the kind of list that holds these numbers."""
    return INT64_LIST if numbers.dtype.kind in "biu" else FLOAT_LIST


def packed(numbers: Array) -> bytes:
    """Return numbers as their kind of list stores them."""
    if list_kind(numbers) == INT64_LIST:
        return wire.encode_varints(numbers)
    return numbers.astype("<f4", copy=False).tobytes()


def list_of_numbers(kind: int, runs: Sequence[Bytes]) -> list[Bytes]:
    """Return the pieces of a serialised list, given runs of `packed` numbers."""
    return wire.delimited(kind, wire.delimited(1, runs) if any(map(len, runs)) else [])


def _encode_list(values: Array | Sequence[Bytes | list[Bytes]]) -> list[Bytes]:
    if isinstance(values, np.ndarray):
        return list_of_numbers(list_kind(values), [packed(values)])
    items: list[Bytes] = []
    for value in values:
        items += wire.delimited(1, value if isinstance(value, list) else [value])
    return wire.delimited(BYTES_LIST, items)
