"""Reading parquet and JSON Lines files, with errors that name them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import rollreg as rr
from rollreg.support import require


def pyarrow() -> Any:
    """The module, which an extra installs."""
    return require("pyarrow", "lerobot")


def parquet() -> Any:
    """The module `pyarrow.parquet`."""
    return require("pyarrow.parquet", "lerobot")


@contextmanager
def open_parquet(file: rr.Source) -> Iterator[Any]:
    """A `ParquetFile`. Read it with `use_threads=False`, as Arrow's pools do not suit a fork."""
    try:
        with file.open("rb") as stream:
            yield parquet().ParquetFile(stream, pre_buffer=False, page_checksum_verification=True)
    except rr.RollregError:
        raise
    except (OSError, UnicodeError, pyarrow().ArrowException) as error:
        raise rr.DataError(f"truncated, corrupt or not parquet: {error}".strip(), file) from error


def json_lines(file: rr.Source) -> Iterator[Any]:
    """The value on each line that is not blank."""
    with file.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    yield json.loads(line)
            except (ValueError, RecursionError) as error:
                raise rr.DataError(f"line {number} is not JSON: {error}", file) from error
