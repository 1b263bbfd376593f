"""What an HDF5 file holds. h5py is slow to walk thousands of groups, so this is cached."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import rollreg as rr
from rollreg.codecs import cached_file, from_json, read_json, to_json
from rollreg.support import natural_key, require

VERSION = 1
TEXT, BYTES, OTHER = "text", "bytes", "other"
HDF5_ERRORS = (OSError, LookupError, RuntimeError, TypeError, ValueError, OverflowError)

_MAX_DEPTH = 32
_SURELY_FITS = 1 << 26
_MAX_RATIO = 10_000  # Ten times what deflate can reach.


class Stored(NamedTuple):
    """An array of the file.

    Attributes:
        path: Where it is.
        shape: With its rows.
        dtype: numpy's code for it; or TEXT, BYTES for rows of any length, or OTHER.
        offset: Where its bytes start, if they lie in one piece just as numpy has them.
    """

    path: str
    shape: tuple[int, ...]
    dtype: str
    offset: int | None

    @property
    def is_numeric(self) -> bool:
        """Whether `dtype` is numpy's."""
        return self.dtype not in (TEXT, BYTES, OTHER)

    @property
    def spec(self) -> rr.Spec:
        """Of one row of numbers or text."""
        return rr.Spec.infer(self.shape[1:], self.dtype if self.is_numeric else object)


class Group(NamedTuple):
    """A group of the file.

    Attributes:
        values: Its attributes, and its arrays that are a single value.
        arrays: The others, in natural order.
        groups: Likewise.
        problem: Why it could not be listed, if it could not.
    """

    values: dict[str, Any]
    arrays: dict[str, Stored]
    groups: dict[str, Group]
    problem: str | None = None

    def flat(self, file: rr.Source) -> tuple[dict[str, Any], dict[str, Stored]]:
        """The values and arrays here and below, by their paths from here."""
        if self.problem:
            raise rr.DataError(self.problem, file)
        values, arrays = dict(self.values), dict(self.arrays)
        for folder, group in self.groups.items():
            inner_values, inner_arrays = group.flat(file)
            values |= {f"{folder}/{name}": value for name, value in inner_values.items()}
            arrays |= {f"{folder}/{name}": array for name, array in inner_arrays.items()}
        return values, arrays

    def numbered(self, prefix: str) -> Iterator[tuple[str, Group]]:
        """The groups named like `<prefix>12`."""
        for name, group in self.groups.items():
            if name.startswith(prefix) and name.removeprefix(prefix).isdecimal():
                yield name, group


def cached_listing(
    source: rr.Source, open_root: Callable[[], AbstractContextManager[Any]]
) -> Group:
    """The root group. `open_root()` gives h5py's as a context, and is called only if need be."""

    def build(draft: Path) -> None:
        with open_root() as root:
            draft.write_text(json.dumps(to_json(_list(root, "", []))))

    path = cached_file(source, f"HDF5 listing v{VERSION}", build)
    return _restored(*from_json(read_json(rr.locate(path))))


def _restored(values: Any, arrays: Any, groups: Any, problem: str | None) -> Group:
    stored = {name: Stored(*array) for name, array in arrays.items()}
    return Group(values, stored, {name: _restored(*g) for name, g in groups.items()}, problem)


def _list(group: Any, path: str, above: list[Any]) -> Group:
    h5py = require("h5py", "hdf5")
    if len(above) > _MAX_DEPTH or group.id in above:
        raise ValueError("groups contain each other")
    found = Group({name: plain(value) for name, value in group.attrs.items()}, {}, {})
    for name in sorted(group, key=natural_key):
        inner = f"{path}/{name}"
        try:
            if isinstance(group.get(name, getlink=True), h5py.ExternalLink):
                raise ValueError("it is a link to another file")
            member = group[name]
            if isinstance(member, h5py.Group):
                found.groups[name] = _list(member, inner, [*above, group.id])
            elif isinstance(member, h5py.Dataset):
                _require_stored_here(member)
                if member.shape:
                    found.arrays[name] = _describe(member, inner)
                else:
                    found.values[name] = plain(member[()])
        except rr.DataError:
            raise
        except HDF5_ERRORS as error:
            found.groups[name] = Group({}, {}, {}, f"cannot read {inner}: {error}")
    return found


def _require_stored_here(array: Any) -> None:
    if array.is_virtual or array.external:
        raise ValueError("its values are in another file")
    size = math.prod(n or 1 for n in array.shape or ()) * array.dtype.itemsize
    if size > max(_SURELY_FITS, _MAX_RATIO * array.id.get_storage_size()):
        raise ValueError(f"it claims to be {array.dtype} {array.shape}, but is all but unwritten")


def _describe(array: Any, path: str) -> Stored:
    h5py, dtype, offset = require("h5py", "hdf5"), array.dtype, None
    if dtype.kind in "biufc":
        code = dtype.str
        # An enumeration or a float of unusual layout has numpy's size, but not its bytes.
        if array.id.get_type() == h5py.h5t.py_create(np.dtype(code), logical=True):
            written = array.size and array.id.get_storage_size() == array.nbytes
            offset = array.id.get_offset() if written else None
    elif h5py.check_string_dtype(dtype):
        code = TEXT
    else:
        code = BYTES if h5py.check_vlen_dtype(dtype) == np.uint8 else OTHER
    return Stored(path, array.shape, code, offset)


def plain(value: Any) -> Any:
    """What h5py read, as text, Python's numbers where they lose nothing, or numpy's."""
    if isinstance(value, bytes):
        return value.decode("utf-8", "surrogateescape")
    if isinstance(value, str):
        return str(value)
    if not isinstance(value, np.ndarray | np.generic):
        return None  # An empty value, or a reference.
    if value.dtype.kind in "OS":
        return np.fromiter(map(plain, value.flat), object, value.size).reshape(value.shape)
    if value.dtype.kind not in "biufc":
        return str(value)
    return value.item() if not value.shape and value.dtype in ("?", "i8", "f8") else value
