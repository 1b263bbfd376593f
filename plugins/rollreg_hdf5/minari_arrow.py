"""Minari's Arrow and Parquet storage: a folder for each episode, with one table in it.

The table has a row for each observation, so the other columns end in a row of padding. The
fields have the names that they have in Minari's HDF5 storage.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import rollreg as rr
from rollreg.codecs import (
    Bytes,
    FileVersion,
    blaming,
    checked_shape,
    image_shape,
    interpreting,
    read_json,
)
from rollreg.columns import PROCESS_CACHE, Block
from rollreg.support import progress_bar, require, whole_number
from rollreg_hdf5.columns import decoded_blocks
from rollreg_hdf5.minari_spaces import TUPLE_ITEM, Leaf

METADATA = "metadata.json"
_TABLES = {"arrow": "part-0.arrow", "parquet": "part-0.parquet"}
_WITH_A_FINAL_ROW = ("observations", "infos")
_MAX_ROWS_PER_BYTE = 10_000

# Arrow's other types of number have the names that numpy's have.
_NUMPY_NAMES = {"halffloat": "float16", "float": "float32", "double": "float64"}


class _Column(NamedTuple):
    """Where a field is in an episode's table.

    Attributes:
        keys: The column's name, and then those of the members of structs on the way down.
        spec: The spec of one step.
        encoded: Whether each row is a JPEG file.
    """

    keys: tuple[str, ...]
    spec: rr.Spec
    encoded: bool = False


@dataclass(eq=False)
class _Table:
    """An episode's table, which is read whole and then kept in memory for a while."""

    version: FileVersion
    steps: int
    columns: list[_Column]


def holds_episodes(folder: rr.Source) -> bool:
    """Return whether a folder has Minari's metadata, and a table for its first episode."""
    return (folder / METADATA).is_file() and any(
        (folder / "0" / name).is_file() for name in _TABLES.values()
    )


def list_tables(
    folder: rr.Source, meta: dict[str, Any], spaces: Mapping[str, Leaf]
) -> list[rr.Tree]:
    """List the episodes in the `data` folder of a dataset, whose `metadata.json` holds `meta`."""
    names = sorted((e.name for e in folder.iterdir() if e.name.isdecimal()), key=int)
    if not names or meta.get("total_episodes", len(names)) != len(names):
        expected = meta.get("total_episodes") or "some"
        problem = f"expected folders for {expected} episodes, found {len(names)}"
        raise rr.DataError(problem, folder / METADATA)
    trees = []
    with progress_bar("Listing episodes", len(names)) as advance:
        for name in names:
            file = folder / name / _TABLES[meta["data_format"]]
            trees.append(rr.Tree.listed(f"episode_{name}", file, _list_table, spaces))
            advance(1)
    return trees


@contextmanager
def _opened(file: rr.Source) -> Iterator[Any]:
    """Yield pyarrow's reader of a table, and turn its complaints into errors that name the file."""
    pyarrow = require("pyarrow", "minari")
    parquet = require("pyarrow.parquet", "minari")
    with file.open("rb") as stream, blaming(file, "is truncated or corrupt"):
        if file.suffix == ".parquet":
            yield parquet.ParquetFile(stream, pre_buffer=False)
        else:
            options = pyarrow.ipc.IpcReadOptions(use_threads=False)
            yield pyarrow.ipc.open_file(stream, options=options)


def _list_table(id: str, file: rr.Source, spaces: Mapping[str, Leaf]) -> rr.Tree:
    version, about = FileVersion(file), file.parent / METADATA
    content = read_json(about)
    with _opened(file) as reader:
        schema = reader.schema_arrow if file.suffix == ".parquet" else reader.schema
        columns = dict(item for field in schema for item in _columns(field, (), "", spaces))
    with interpreting(about):
        meta = dict(_flattened(content, ""))
        steps = whole_number("total_steps", meta["total_steps"])
    if steps > _MAX_ROWS_PER_BYTE * file.size:
        raise rr.DataError(f"total_steps is {steps}, which {file.name} cannot hold", about)
    table = _Table(version, steps, list(filter(None, columns.values())))
    arrays = {path: _TableColumn(table, column) for path, column in columns.items() if column}
    unread = dict.fromkeys(columns.keys() - arrays.keys(), "holds neither numbers nor text")
    return rr.Tree(id, file, arrays, meta, unread=unread, steps=steps)


def _flattened(meta: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    """Yield nested metadata under keys like `options/goal`, as the HDF5 storage has it."""
    for key, value in meta.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}/")
        else:
            yield f"{prefix}{key}", value


def _columns(
    field: Any, above: tuple[str, ...], prefix: str, spaces: Mapping[str, Leaf]
) -> Iterator[tuple[str, _Column | None]]:
    """Yield the arrays in a column of Arrow's or a struct's member. An unreadable one is None."""
    keys, path, item = (*above, field.name), prefix + field.name, prefix + TUPLE_ITEM + field.name
    if any(f"{name}/".startswith(f"{item}/") for name in spaces):
        path = item
    if require("pyarrow", "minari").types.is_struct(field.type):
        for inner in field.type:
            yield from _columns(inner, keys, f"{path}/", spaces)
        return
    yield path, _describe(field, keys, spaces.get(path))


def _describe(field: Any, keys: tuple[str, ...], space: Leaf | None) -> _Column | None:
    types, kind = require("pyarrow", "minari").types, field.type
    if types.is_binary(kind) and space and space.may_be_image:
        return _Column(keys, rr.Spec(space.shape, "u1", "image"), encoded=True)
    shape: tuple[int, ...] = ()
    if types.is_fixed_size_list(kind):
        # Arrays are stored flat. The space has their shape, or for an info the column's metadata.
        noted = (field.metadata or {}).get(b"shape", b"%d" % kind.list_size)
        shape = space.shape if space else checked_shape(int(n) for n in noted.split(b",") if n)
        if math.prod(shape) != kind.list_size:
            raise ValueError(f"{'/'.join(keys)} has {kind.list_size} values for the shape {shape}")
        kind = kind.value_type
    if types.is_string(kind) or types.is_large_string(kind):
        return _Column(keys, rr.Spec(shape, object))
    if types.is_boolean(kind) or types.is_integer(kind) or types.is_floating(kind):
        return _Column(keys, rr.Spec.infer(shape, _NUMPY_NAMES.get(str(kind), str(kind))))
    return None


class _TableColumn(rr.Column):
    """One array of an episode's table."""

    access = "episode"

    def __init__(self, table: _Table, column: _Column) -> None:
        self._table, self._column, self.spec = table, column, column.spec

    def __len__(self) -> int:
        return self._table.steps + (self._column.keys[0] in _WITH_A_FINAL_ROW)

    def blocks(self, rows: rr.Rows) -> Iterator[Block]:
        values = self._values()
        if self._column.encoded:
            images = [values[row] for row in rows]
            yield from decoded_blocks(images, self.spec, self._table.version.file)
        else:
            yield Block(values, rows, np.arange(len(rows)))

    def decoded_with(self, row: int) -> range:
        return range(len(self))

    def files(self, rows: rr.Rows) -> Iterable[rr.Source]:
        return [self._table.version.file]

    def encoded(self, rows: rr.Rows) -> Sequence[Bytes] | None:
        if not self._column.encoded:
            return None
        values, file = self._values(), self._table.version.file
        images = [values[row] for row in rows]
        return (
            images if all(image_shape(data, file) == self.spec.shape for data in images) else None
        )

    def fingerprint(self, rows: rr.Rows) -> object:
        return self._column.keys, rows

    def _values(self) -> Any:
        """Return its rows, as an array or as a list of JPEG files."""
        table = self._table
        table.version.require_unchanged()
        values = PROCESS_CACHE.get(table, "columns", lambda: _read_table(table))[self._column.keys]
        if values is None:
            raise rr.DataError("expected a value in every row", table.version.file)
        return values


def _read_table(table: _Table) -> dict[tuple[str, ...], Any]:
    """Return each column's rows by its keys, or None for a column that lacks a value."""
    table.version.require_unchanged(now=True)
    file = table.version.file
    with _opened(file) as reader:
        is_parquet = file.suffix == ".parquet"
        content = reader.read(use_threads=False) if is_parquet else reader.read_all()
        content.validate(full=True)
        if content.num_rows != table.steps + 1:
            problem = f"expected {table.steps + 1} rows for {table.steps} steps"
            raise rr.DataError(f"{problem}, found {content.num_rows}", file)
        return {column.keys: _values(content, column) for column in table.columns}


def _values(content: Any, column: _Column) -> Any:
    name, *members = column.keys
    values = content[name].combine_chunks()
    for member in members:
        values = values.field(member)
    if name not in _WITH_A_FINAL_ROW:
        values = values[:-1]
    rows = len(values)
    if values.null_count:
        return None
    if column.encoded:
        return values.to_pylist()
    if hasattr(values.type, "list_size") and (values := values.flatten()).null_count:
        return None
    return values.to_numpy(zero_copy_only=False).reshape(rows, *column.spec.fixed_shape)
