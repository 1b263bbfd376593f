"""Telling which fields and writers run code that is not rollreg's, and so may have changed."""

import inspect
from collections.abc import Iterator
from functools import cache, partial
from importlib import metadata
from types import FunctionType

from rollreg.columns.base import Column, ColumnGroup
from rollreg.formats.writer import Writer
from rollreg.steps.view import StepView
from rollreg.support.packages import package_version
from rollreg.support.portable import Portable
from rollreg.transforms import Apply
from rollreg.transforms.base import Transform

_PIECES = (Column, ColumnGroup, Transform, StepView, Portable)


def user_fields(view: StepView) -> list[str]:
    """Return the fields that a user's function, or a class of another package, helps to make."""
    return [name for name, column in view.columns.items() if any(map(_is_users, _pieces(column)))]


def writer_version(writer: Writer) -> str | None:
    """Return text that changes when a user edits the packages or scripts that define a writer.

    It is empty for a built-in writer, and None if no files stand for the code, as in a notebook.
    """
    kinds = filter(_is_users_code, (k for k in type(writer).__mro__ if k not in Writer.__mro__))
    packages = sorted({kind.__module__.partition(".")[0] for kind in kinds})
    versions = [version for package in packages if (version := package_version(package))]
    return "".join(versions) if len(versions) == len(packages) else None


def may_be_edited(then: str | None, now: str | None) -> bool:
    """Return whether a writer's code may differ between two results of `writer_version`."""
    return now is None or then != now


def _pieces(column: Column) -> Iterator[object]:
    """Yield a column, and all the columns, transforms and functions that it is made of."""
    pieces: list[object] = [column]
    seen = {id(column)}
    for piece in pieces:
        yield piece
        for inner in piece.columns.values() if isinstance(piece, StepView) else _attributes(piece):
            if isinstance(inner, _PIECES) and id(inner) not in seen:
                seen.add(id(inner))
                pieces.append(inner)


def _attributes(piece: object) -> Iterator[object]:
    for value in vars(piece).values():
        holds_pieces = isinstance(value, list | tuple) and value and isinstance(value[0], _PIECES)
        yield from value if holds_pieces else [value]


def _is_users(piece: object) -> bool:
    return _is_users_code(piece.function if isinstance(piece, Portable | Apply) else type(piece))


def _is_users_code(code: object) -> bool:
    """Return whether a class or function is a user's, or is one of rollreg's that wraps one."""
    if isinstance(code, partial):
        held = [code.func, *code.args, *code.keywords.values()]
    elif str(getattr(code, "__module__", "")).partition(".")[0] not in _own_packages():
        return True
    elif isinstance(code, FunctionType):
        held = [*inspect.getclosurevars(code).nonlocals.values()]
    else:
        held = [] if isinstance(code, type) else [*getattr(code, "__dict__", {}).values()]
    return any(_is_users_code(inner) for inner in held if callable(inner) and inner is not code)


@cache
def _own_packages() -> set[str]:
    """Return the names of the core's package and of the built-in plugins'."""
    entries = metadata.distribution("rollreg").entry_points
    return {entry.module.partition(".")[0] for entry in entries}
