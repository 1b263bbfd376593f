"""Reading parquet and JSON Lines files, with errors that name them."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import rollreg as rr
from rollreg.codecs import blaming
from rollreg.support import require

_PARQUET_MARK = b"PAR1"


def pyarrow() -> Any:
    """Import pyarrow, or raise an error that names the extra that installs it."""
    return require("pyarrow", "lerobot")


def parquet() -> Any:
    """Import `pyarrow.parquet`, or raise an error that names the extra that installs it."""
    return require("pyarrow.parquet", "lerobot")


@contextmanager
def open_parquet(file: rr.Source, footer: Any = None) -> Iterator[Any]:
    """Yield a `ParquetFile`. Read it with `use_threads=False`, as Arrow's pools do not suit a fork.

    Args:
        file: The parquet file.
        footer: Its `metadata` from an earlier opening, which saves parsing that again.
    """
    open_file = parquet().ParquetFile
    with file.open("rb") as stream, blaming(file, "truncated, corrupt or not parquet"):
        yield open_file(stream, metadata=footer, pre_buffer=False, page_checksum_verification=True)


def parquet_rows(file: rr.Source, wanted: Callable[[str], bool]) -> list[dict[str, Any]]:
    """Return each row of a small parquet file, with the columns whose names are wanted."""
    with open_parquet(file) as table:
        names = list(filter(wanted, table.schema_arrow.names))
        return list(table.read(names, use_threads=False).to_pylist())


def lacks_footer(file: rr.Source) -> bool:
    """Return whether a parquet file was begun but never closed, as when its writer is killed."""
    with file.reader() as reader:
        width = min(len(_PARQUET_MARK), reader.size)
        head, tail = reader.read(0, width), reader.read(reader.size - width, width)
        return _PARQUET_MARK.startswith(head) and (tail != _PARQUET_MARK or reader.size == width)


def json_lines(file: rr.Source) -> Iterator[Any]:
    """Yield the value on each line that is not blank."""
    with file.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    yield json.loads(line)
            except (ValueError, RecursionError) as error:
                raise rr.DataError(f"line {number} is not JSON: {error}", file) from error
