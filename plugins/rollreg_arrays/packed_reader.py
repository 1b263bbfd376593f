"""Reading the `packed` format.

`packed.json` names each field's `values`, an npy file (steps, ...). For a field whose shape
varies the values are flat, and `shapes` has each episode's. For text they are UTF-8 bytes, and
item i lies from `bounds[i]` to `bounds[i + 1]`. Each file's CRC-32 is in the manifest.
"""

import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from zlib_ng.zlib_ng import crc32

import rollreg as rr
from rollreg.codecs import interpreting
from rollreg.columns import Block, NpyColumn
from rollreg.sidecar import Sidecar, checked_shape, read_manifest
from rollreg.support import whole_number
from rollreg_arrays.manifest import has_only_splits, splits_with

MANIFEST = "packed.json"
_FILE_NAME = re.compile(r"[\w.-]+\.npy", re.ASCII)


def list_splits(source: rr.Source) -> list[str]:
    """The folders that are stores, unless the source is one itself."""
    return splits_with(source, MANIFEST)


def is_packed(source: rr.Source) -> bool:
    """Whether it is a store, or a folder of them."""
    return (source / MANIFEST).exists() or has_only_splits(source, MANIFEST)


def _read_manifest(folder: rr.Source) -> Sidecar:
    """The manifest, with each field's entry checked against its spec."""
    manifest = read_manifest(folder / MANIFEST, "packed")
    with interpreting(folder / MANIFEST):
        for name, spec in manifest.specs.items():
            entry = manifest.description["fields"][name]
            for role in _roles(spec):
                whole_number("crc32", entry[role]["crc32"])
                if not _FILE_NAME.fullmatch(entry[role]["file"]):
                    raise ValueError(f"{name!r} is not in an npy file beside it")
            if spec.varies:
                shapes = list(map(checked_shape, entry["shapes"]))
                if len(shapes) != len(manifest.lengths) or not all(map(spec.admits, shapes)):
                    raise ValueError(f"{name!r} needs a shape like {spec} for each episode")
                entry["shapes"] = shapes
    return manifest


def _roles(spec: rr.Spec) -> tuple[str, ...]:
    """The files that a field has."""
    return ("values", "bounds") if spec.kind == "text" else ("values",)


def open_packed(source: rr.Source, *, split: str | None = None) -> rr.Dataset:
    """Open a store. Its files are mapped."""
    folder = source / (split or "")
    manifest = _read_manifest(folder)
    columns, faults = {}, rr.FaultList()
    for name, spec in manifest.specs.items():
        with faults.catch(field=name):
            entry = manifest.description["fields"][name]
            columns[name] = _column(folder, entry, spec, manifest.lengths)
    faults.raise_if_any()
    return manifest.dataset(columns)


def _column(folder: rr.Source, entry: Any, spec: rr.Spec, lengths: list[int]) -> rr.Column:
    file = folder / entry["values"]["file"]
    values = NpyColumn(file, bfloat16=spec.dtype.name == "bfloat16")
    if spec.kind != "text" and not spec.varies:
        _require(values, (sum(lengths), *spec.fixed_shape), spec.dtype, file)
        values.spec = spec
        return values
    shapes, lengths = (
        (entry["shapes"], lengths) if spec.varies else ([spec.fixed_shape], [sum(lengths)])
    )
    items = sum(n * math.prod(shape) for n, shape in zip(lengths, shapes, strict=True))
    if spec.kind != "text":
        _require(values, (items,), spec.dtype, file)
        return _Unflattened(values, spec, shapes, lengths)
    bounds = NpyColumn(bounds_file := folder / entry["bounds"]["file"])
    _require(bounds, (items + 1,), np.int64, bounds_file)
    _require(values, (int(bounds.read([items])[0]),), np.uint8, file)
    return _Unflattened(_Texts(values, bounds, bounds_file), spec, shapes, lengths)


def _require(column: rr.Column, shape: tuple[int, ...], dtype: Any, file: rr.Source) -> None:
    found = (len(column), *column.spec.shape)
    if (found, column.spec.dtype) != (shape, dtype):
        expected = f"{np.dtype(dtype)} {shape}"
        raise rr.DataError(
            f"expected {expected}, as {MANIFEST} says, found {column.spec.dtype} {found}", file
        )


class _Texts(rr.Column):
    """A text for each pair of neighbouring bounds."""

    spec = rr.Spec((), object)

    def __init__(self, values: NpyColumn, bounds: NpyColumn, file: rr.Source) -> None:
        self._values, self._bounds, self._file = values, bounds, file

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def files(self, rows: rr.Rows) -> Iterable[rr.Source]:
        return [*self._values.files(rows), self._file]

    def blocks(self, rows: rr.Rows) -> Iterator[Block]:
        starts, stops = self._bounds.array[rows], self._bounds.array[rows + 1]
        data, spans = self._values.array.data, zip(starts.tolist(), stops.tolist(), strict=True)
        try:
            if starts.min() < 0 or stops.max() > len(data) or (stops < starts).any():
                raise ValueError("its bounds are out of order")
            texts = [str(data[start:stop], "utf-8", "surrogatepass") for start, stop in spans]
        except ValueError as error:
            raise rr.DataError(f"corrupt text: {error}", self._file) from error
        yield Block(np.array(texts, object), np.arange(len(rows)), np.arange(len(rows)))


class _Unflattened(rr.Column):
    """Steps that are stored as flat items, in runs that each have their own shape."""

    def __init__(
        self, items: rr.Column, spec: rr.Spec, shapes: list[Any], lengths: list[int]
    ) -> None:
        self.spec, self._items, self._shapes = spec, items, [tuple(shape) for shape in shapes]
        sizes = [n * math.prod(shape) for n, shape in zip(lengths, shapes, strict=True)]
        self._first_rows, self._first_items = np.cumsum([0, *lengths]), np.cumsum([0, *sizes])

    def __len__(self) -> int:
        return int(self._first_rows[-1])

    def files(self, rows: rr.Rows) -> Iterable[rr.Source]:
        return self._items.files(rows)

    def blocks(self, rows: rr.Rows) -> Iterator[Block]:
        runs = self._first_rows.searchsorted(rows, "right") - 1
        for run in np.unique(runs):
            put, shape = np.flatnonzero(runs == run), self._shapes[run]
            steps, (first, stop) = (
                rows[put] - self._first_rows[run],
                self._first_items[run : run + 2],
            )
            if isinstance(self._items, NpyColumn):
                length = self._first_rows[run + 1] - self._first_rows[run]
                yield Block(self._items.array[first:stop].reshape(length, *shape), steps, put)
            else:
                wanted = first + steps[:, None] * math.prod(shape) + np.arange(math.prod(shape))
                texts = self._items.read(wanted.reshape(-1)).reshape(len(put), *shape)
                yield Block(texts, np.arange(len(put)), put)


def check_packed(
    source: rr.Source, *, split: str | None = None, deep: bool = False
) -> Iterator[rr.Fault]:
    """Arrays that the manifest does not list and, with `deep`, those that fail their CRC."""
    folder = source / (split or "")
    manifest = _read_manifest(folder)
    listed = {
        entry[role]["file"]: (name, entry[role]["crc32"])
        for name, entry in manifest.description["fields"].items()
        for role in _roles(manifest.specs[name])
    }
    for file in folder.glob("*.npy"):
        if file.name not in listed:
            yield rr.Fault(str(file), None, None, f"stray: {MANIFEST} does not list it")
        elif deep and crc32(file.map()) != listed[file.name][1]:
            yield rr.Fault(str(file), None, listed[file.name][0], "corrupt: it fails its CRC")
