"""What an HDF5 file holds. h5py is slow to walk thousands of groups, so this is cached."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import rollreg as rr
from rollreg.codecs import cached_file, from_json, image_format, image_shape, read_json, to_json
from rollreg.support import natural_key
from rollreg_hdf5.library import blaming, import_h5py, load_filters

VERSION = 3
TEXT, BYTES, OTHER = "text", "bytes", "other"

_MAX_DEPTH = 32
# An array above the first size may be only so many times larger than what the file holds of it.
# The ratios are ten times what deflate reaches, and three times what Zstandard does.
_UNCHECKED_BYTES, _MAX_RATIO, _MAX_PLUGIN_RATIO = 1 << 26, 10_000, 100_000
FIRST_PLUGIN_FILTER = 256
_INDEX_BYTES_PER_ROW = 8
_MAX_BINARY_VALUE = 1 << 16
_PNG_BIT_DEPTH_AT = 24


class StoredArray(NamedTuple):
    """An array of the file, with at least one dimension.

    Attributes:
        path: Its full name in the file.
        shape: Its shape, starting with the number of rows.
        dtype: numpy's code for it; or TEXT, BYTES for rows of any length, or OTHER.
        offset: Where its bytes start, if they lie in one piece just as numpy has them.
        chunk_rows: The rows in a chunk, or 0 if it has no chunks.
        has_plain_chunks: Whether its chunks hold whole rows, just as numpy has them.
        filters: The numbers of the filters that it was compressed with.
        complete: False if some of it was never written, which HDF5 reads as a fill value.
        frame: The shape and dtype of the picture, if its first row is a JPEG or PNG file.
    """

    path: str
    shape: tuple[int, ...]
    dtype: str
    offset: int | None = None
    chunk_rows: int = 0
    has_plain_chunks: bool = False
    filters: tuple[int, ...] = ()
    complete: bool = True
    frame: tuple[tuple[int, ...], str] | None = None

    @property
    def rows(self) -> int:
        """Return the length of its first dimension."""
        return self.shape[0]

    @property
    def row_bytes(self) -> int:
        """Return the bytes of one row, counting a text or a row of any length as a pointer."""
        return math.prod(self.shape[1:]) * np.dtype(self.dtype if self.is_numeric else "O").itemsize

    @property
    def is_numeric(self) -> bool:
        """Return whether it holds numbers or booleans, so that `dtype` is numpy's code."""
        return self.dtype not in (TEXT, BYTES, OTHER)

    @property
    def is_plain(self) -> bool:
        """Return whether its rows can be read at their offsets, without h5py."""
        return self.offset is not None or self.has_plain_chunks

    @property
    def spec(self) -> rr.Spec:
        """Return the spec of one row, for an array of numbers or text."""
        return rr.Spec.infer(self.shape[1:], self.dtype if self.is_numeric else object)


class Group(NamedTuple):
    """A group of the file.

    Attributes:
        values: Its attributes, and its arrays that are a single value.
        arrays: Its other arrays, in natural order.
        groups: The groups in it, in natural order.
        problem: Why it could not be listed, if it could not.
    """

    values: dict[str, Any]
    arrays: dict[str, StoredArray]
    groups: dict[str, Group]
    problem: str | None = None

    def contents(self) -> tuple[dict[str, Any], dict[str, StoredArray], dict[str, str]]:
        """Return the values, the arrays and the problems here and below, by their paths."""
        values, arrays = dict(self.values), dict(self.arrays)
        problems = {"": self.problem} if self.problem else {}
        for folder, group in self.groups.items():
            inner_values, inner_arrays, inner_problems = group.contents()
            values |= {f"{folder}/{name}": value for name, value in inner_values.items()}
            arrays |= {f"{folder}/{name}": array for name, array in inner_arrays.items()}
            problems |= {f"{folder}/{n}".rstrip("/"): text for n, text in inner_problems.items()}
        return values, arrays, problems

    def flattened(self, file: rr.Source) -> tuple[dict[str, Any], dict[str, StoredArray]]:
        """Return the values and the arrays of `contents`, or raise its first problem."""
        values, arrays, problems = self.contents()
        if problems:
            raise rr.DataError(next(iter(problems.values())), file)
        return values, arrays

    def numbered(self, prefix: str) -> Iterator[tuple[str, Group]]:
        """Yield the name and content of each group that is named like `<prefix>12`."""
        for name, group in self.groups.items():
            if name.startswith(prefix) and name.removeprefix(prefix).isdecimal():
                yield name, group


def cached_listing(file: rr.Source, open_root: Callable[[], AbstractContextManager[Any]]) -> Group:
    """Return a file's root group, from the data cache if it is there.

    Args:
        file: The HDF5 file.
        open_root: Gives h5py's root group as a context. It is called only if the cache lacks it.
    """

    def build(draft: Path) -> None:
        with open_root() as root:
            listing = _list_group(root, "", [], file)
        draft.write_text(json.dumps(to_json(listing)))

    path = cached_file(file, f"HDF5 listing v{VERSION}", build)
    return _group_from_tuples(*from_json(read_json(rr.locate(path))))


def _group_from_tuples(values: Any, arrays: Any, groups: Any, problem: str | None) -> Group:
    stored = {name: StoredArray(*array) for name, array in arrays.items()}
    inner = {name: _group_from_tuples(*group) for name, group in groups.items()}
    return Group(values, stored, inner, problem)


def _list_group(group: Any, path: str, ancestors: list[Any], file: rr.Source) -> Group:
    h5py = import_h5py()
    if len(ancestors) > _MAX_DEPTH or group.id in ancestors:
        raise ValueError("groups contain each other")
    listing = Group({name: python_value(value) for name, value in group.attrs.items()}, {}, {})
    for name in sorted(group, key=natural_key):
        inner = f"{path}/{name}"
        try:
            with blaming(file, f"cannot read {inner}"):
                if isinstance(group.get(name, getlink=True), h5py.ExternalLink):
                    raise ValueError("it is a link to another file")
                member = group[name]
                if isinstance(member, h5py.Group):
                    listing.groups[name] = _list_group(member, inner, [*ancestors, group.id], file)
                elif isinstance(member, h5py.Dataset):
                    _list_array(listing, name, member, inner, file)
        except rr.DataError as error:
            listing.groups[name] = Group({}, {}, {}, error.faults[0].message)
    return listing


def _list_array(listing: Group, name: str, array: Any, path: str, file: rr.Source) -> None:
    settings = array.id.get_create_plist()
    filters = tuple(settings.get_filter(n)[0] for n in range(settings.get_nfilters()))
    _require_stored_here(array, filters)
    if array.shape:
        listing.arrays[name] = _describe(array, path, filters, file)
        return
    value = array[()]
    if isinstance(value, bytes) and len(value) > _MAX_BINARY_VALUE and b"\0" in value:
        listing.arrays[name] = StoredArray(path, (1,), OTHER)  # DROID keeps whole videos so.
    else:
        listing.values[name] = python_value(value)


def _require_stored_here(array: Any, filters: tuple[int, ...]) -> None:
    """Refuse an array whose values are elsewhere, or whose shape would only exhaust memory."""
    if array.is_virtual or array.external:
        raise ValueError("its values are in another file")
    rows, *row_shape = (size or 1 for size in array.shape or (1,))
    size = rows * max(math.prod(row_shape) * array.dtype.itemsize, _INDEX_BYTES_PER_ROW)
    ratio = _MAX_PLUGIN_RATIO if max(filters, default=0) >= FIRST_PLUGIN_FILTER else _MAX_RATIO
    if size > _UNCHECKED_BYTES and size > ratio * array.id.get_storage_size():
        raise ValueError(f"it claims to be {array.dtype} {array.shape}, but is all but unwritten")


def _describe(array: Any, path: str, filters: tuple[int, ...], file: rr.Source) -> StoredArray:
    h5py, dtype, chunks = import_h5py(), array.dtype, array.chunks
    if chunks:
        expected = math.prod(-(-size // n) for size, n in zip(array.shape, chunks, strict=True))
        complete = array.id.get_num_chunks() >= expected
    else:
        complete = array.id.get_storage_size() >= array.nbytes or bool(dtype.hasobject)
    offset, has_plain_chunks = None, False
    if dtype.kind in "biufc":
        code = dtype.str
        # An enumeration or a float of unusual layout has numpy's size, but not its bytes.
        like_numpy = array.id.get_type() == h5py.h5t.py_create(np.dtype(code), logical=True)
        if like_numpy and complete and array.size and not filters:
            offset = array.id.get_offset()
            has_plain_chunks = bool(chunks) and chunks[1:] == array.shape[1:]
    elif h5py.check_string_dtype(dtype):
        code = TEXT
    else:
        code = BYTES if h5py.check_vlen_dtype(dtype) == np.uint8 else OTHER
    may_hold_files = (code, array.ndim) in ((TEXT, 1), (BYTES, 1), ("|u1", 2)) and array.size
    frame = _first_frame(array, filters, file) if may_hold_files else None
    storage = offset, chunks[0] if chunks else 0, has_plain_chunks, filters
    return StoredArray(path, array.shape, code, *storage, complete, frame)


def _first_frame(
    array: Any, filters: tuple[int, ...], file: rr.Source
) -> tuple[tuple[int, ...], str] | None:
    """Return the shape and dtype of the picture in the first row, if that is an image file."""
    load_filters(filters, file)
    with suppress(rr.DataError), blaming(file):  # Reading the array will report the damage.
        data = bytes(array[0])
        shape = image_shape(data, file)
        is_16_bit = image_format(data) == "png" and data[_PNG_BIT_DEPTH_AT] == 16
        return shape, "uint16" if is_16_bit else "uint8"
    return None


def python_value(value: Any) -> Any:
    """Return what h5py read as text, as Python's number where that loses nothing, or as numpy's."""
    if isinstance(value, bytes):
        return value.decode("utf-8", "surrogateescape")
    if isinstance(value, str):
        return str(value)
    if not isinstance(value, np.ndarray | np.generic):
        return None  # An empty value, or a reference.
    if value.dtype.kind in "OS":
        return np.fromiter(map(python_value, value.flat), object, value.size).reshape(value.shape)
    if value.dtype.kind not in "biufc":
        return str(value)
    return value.item() if not value.shape and value.dtype in ("?", "i8", "f8") else value
