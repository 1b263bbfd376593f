"""Minari's Arrow and Parquet storage: a folder for each episode, with one table in it.

The table has a row for each observation, so the other columns end in a row of padding. The
fields have the names that they have in Minari's HDF5 storage.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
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
from rollreg.columns import PROCESS_CACHE, Block, EpisodeGroup, Layout, Survey, survey
from rollreg.support import progress_bar, require, whole_number
from rollreg_hdf5.columns import decoded_blocks
from rollreg_hdf5.episodes import report_unread, top_level
from rollreg_hdf5.minari_spaces import TUPLE_ITEM, Leaf, leaves

METADATA = "metadata.json"
_TABLES = {"arrow": "part-0.arrow", "parquet": "part-0.parquet"}
_MAX_ROWS_PER_BYTE = 10_000

# Arrow's other types of number have the names that numpy's have.
_NUMPY_NAMES = {"halffloat": "float16", "float": "float32", "double": "float64"}


class _Column(NamedTuple):
    """Where a field is in an episode's table.

    Attributes:
        keys: The column's name, and then those of the members of structs on the way down.
        spec: The spec of one step.
        first_row: The row of the first step.
        encoded: Whether each row is a JPEG file.
    """

    keys: tuple[str, ...]
    spec: rr.Spec
    first_row: int = 0
    encoded: bool = False


class _Table(NamedTuple):
    """An episode's table. `columns` has None for one that cannot be a field."""

    version: FileVersion
    steps: int
    columns: dict[str, _Column | None]
    meta: dict[str, Any]

    @property
    def file(self) -> rr.Source:
        return self.version.file


def holds_episodes(folder: rr.Source) -> bool:
    """Return whether a folder has Minari's metadata, and a table for its first episode."""
    return (folder / METADATA).is_file() and any(
        (folder / "0" / name).is_file() for name in _TABLES.values()
    )


def open_tables(folder: rr.Source, meta: dict[str, Any]) -> rr.Dataset:
    """Open the `data` folder of a dataset, whose `metadata.json` holds `meta`."""
    spaces = leaves(meta, folder / METADATA)
    names = sorted((e.name for e in folder.iterdir() if e.name.isdecimal()), key=int)
    if not names or meta.get("total_episodes", len(names)) != len(names):
        expected = meta.get("total_episodes") or "some"
        problem = f"expected folders for {expected} episodes, found {len(names)}"
        raise rr.DataError(problem, folder / METADATA)
    tables: list[_Table | rr.DataError] = []
    with progress_bar("Listing episodes", len(names)) as advance:
        for name in names:
            try:
                tables.append(_list_table(folder / name / _TABLES[meta["data_format"]], spaces))
            except rr.DataError as error:
                tables.append(rr.DataError.of(*error.faults))
            advance(1)
    unread = _irregular_columns([table for table in tables if isinstance(table, _Table)])
    layouts = [_layout(table, unread) if isinstance(table, _Table) else table for table in tables]
    group = _Tables(survey(layouts), tables)
    return rr.Dataset(
        group.columns(),
        group.lengths,
        ids=[f"episode_{name}" for name in names],
        episode_meta=[table.meta if isinstance(table, _Table) else {} for table in tables],
        meta=meta | report_unread(unread, folder),
    )


def _irregular_columns(tables: Sequence[_Table]) -> set[str]:
    """Return the columns that no episode can give as a field, and the infos that any cannot."""
    counts = Counter[str]()
    for table in tables:
        counts.update({name: int(column is not None) for name, column in table.columns.items()})
    return {
        name
        for name, count in counts.items()
        if count < (len(tables) if top_level(name) in ("infos", "next_infos") else 1)
    }


def _layout(table: _Table, unread: set[str]) -> Layout:
    kept = {name: c for name, c in table.columns.items() if c and name not in unread}
    return Layout(table.file, {name: (table.steps, column.spec) for name, column in kept.items()})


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


def _list_table(file: rr.Source, spaces: Mapping[str, Leaf]) -> _Table:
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
    return _Table(version, steps, columns, meta)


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
    """Yield the fields that a column of Arrow's, or a member of a struct, gives."""
    keys, path, item = (*above, field.name), prefix + field.name, prefix + TUPLE_ITEM + field.name
    if any(f"{name}/".startswith(f"{item}/") for name in spaces):
        path = item
    if require("pyarrow", "minari").types.is_struct(field.type):
        for inner in field.type:
            yield from _columns(inner, keys, f"{path}/", spaces)
        return
    column = _describe(field, keys, spaces.get(path))
    yield path, column
    if column and keys[0] in ("observations", "infos"):
        yield f"next_{path}", column._replace(first_row=1)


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


class _Tables(EpisodeGroup):
    """Reads an episode's table whole, and keeps its arrays in the cache of decoded data."""

    def __init__(self, found: Survey, tables: Sequence[_Table | rr.DataError]) -> None:
        super().__init__(found)
        self._tables = {n: table for n, table in enumerate(tables) if isinstance(table, _Table)}

    def episode_files(self, episode: int, field: str) -> Iterable[rr.Source]:
        return [self._tables[episode].file]

    def episode_blocks(
        self, episode: int, wanted: Mapping[str, rr.Rows]
    ) -> Iterator[tuple[str, Block]]:
        for field, steps in wanted.items():
            column, values = self._column(episode, field)
            rows = steps + column.first_row
            if not column.encoded:
                yield field, Block(values, rows, np.arange(len(rows)))
                continue
            images = [values[row] for row in rows]
            for block in decoded_blocks(images, column.spec, self._tables[episode].file):
                yield field, block

    def episode_encoded(self, episode: int, field: str, steps: rr.Rows) -> Sequence[Bytes] | None:
        table = self._tables[episode]
        if not (column := table.columns[field]) or not column.encoded:
            return None
        _, values = self._column(episode, field)
        images = [values[row] for row in steps + column.first_row]
        fit = all(image_shape(data, table.file) == column.spec.shape for data in images)
        return images if fit else None

    def _column(self, episode: int, field: str) -> tuple[_Column, Any]:
        """Return where a field is, and its rows as an array or as a list of JPEG files."""
        table = self._tables[episode]
        column = table.columns[field]
        assert column is not None  # The survey has made any other a fault.
        table.version.require_unchanged()
        values = PROCESS_CACHE.get(self, episode, lambda: _read_table(table))[column.keys]
        if values is None:
            raise rr.DataError("expected a value in every row", table.file, field=field)
        return column, values


def _read_table(table: _Table) -> dict[tuple[str, ...], Any]:
    """Return each column's rows by its keys, or None for a column that lacks a value."""
    table.version.require_unchanged(now=True)
    with _opened(table.file) as reader:
        is_parquet = table.file.suffix == ".parquet"
        content = reader.read(use_threads=False) if is_parquet else reader.read_all()
        content.validate(full=True)
        if content.num_rows != table.steps + 1:
            problem = f"expected {table.steps + 1} rows for {table.steps} steps"
            raise rr.DataError(f"{problem}, found {content.num_rows}", table.file)
        columns = {column.keys: column for column in table.columns.values() if column}
        return {keys: _values(content, column) for keys, column in columns.items()}


def _values(content: Any, column: _Column) -> Any:
    name, *members = column.keys
    values = content[name].combine_chunks()
    for member in members:
        values = values.field(member)
    if name not in ("observations", "infos"):
        values = values[:-1]
    rows = len(values)
    if values.null_count:
        return None
    if column.encoded:
        return values.to_pylist()
    if hasattr(values.type, "list_size") and (values := values.flatten()).null_count:
        return None
    return values.to_numpy(zero_copy_only=False).reshape(rows, *column.spec.fixed_shape)
