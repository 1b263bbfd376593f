"""Printing. Text from users' files is never taken for markup or for terminal commands."""

import json
import math
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import Any

import click
import numpy as np

from rollreg.sources.credentials import without_credentials
from rollreg.support.text import printable

_STDOUT, _STDERR = 1, 2
_DIVERSION = "rollreg.diversion"


def say(line: object = "") -> None:
    """Print a line of the result."""
    click.echo(printable(line))


def tell(message: object) -> None:
    """Print an error, a warning or a note on stderr, without the credentials of any URL in it."""
    click.echo("\n".join(map(printable, without_credentials(message).split("\n"))), err=True)


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 file" or "1,200 files"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def say_table(rows: Iterable[Sequence[object]], indent: str = "") -> None:
    """Print rows in aligned columns. Nothing is cut off."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo(indent + "  ".join(map(str.ljust, row, widths)).rstrip())


@contextmanager
def diverted_stdout() -> Iterator[None]:
    """Send to stderr what plugins and their libraries print, until a command calls `say_json`."""
    with ExitStack() as diversion:
        sys.stdout.flush()
        diversion.callback(os.close, original := os.dup(_STDOUT))
        diversion.callback(os.dup2, original, _STDOUT)
        os.dup2(_STDERR, _STDOUT)
        diversion.callback(sys.stderr.flush)
        diversion.enter_context(redirect_stdout(sys.stderr))
        click.get_current_context().meta[_DIVERSION] = diversion
        yield


def say_json(value: object) -> None:
    """Print strict JSON: NaN and infinity become null. This ends `diverted_stdout`."""
    if (context := click.get_current_context(silent=True)) and _DIVERSION in context.meta:
        context.meta[_DIVERSION].close()
    click.echo(json.dumps(_plain(value), indent=2))


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)
