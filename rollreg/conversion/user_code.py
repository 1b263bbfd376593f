"""Finding the code in a view that is not rollreg's, and so may be edited between two runs."""

import dis
import inspect
import types
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib import metadata

import numpy as np

from rollreg.columns.base import Column, ColumnGroup
from rollreg.steps.view import StepView
from rollreg.support.digest import PLAIN_TYPES, digest
from rollreg.support.portable import Portable
from rollreg.transforms import Apply
from rollreg.transforms.base import Transform

_PIECES = (Column, ColumnGroup, Transform, StepView, Portable)
_CAPTURED_TYPES = (*PLAIN_TYPES, np.ndarray, np.generic, tuple, list, set, dict, types.FunctionType)


def pieces_of(columns: Iterable[object]) -> list[object]:
    """Return these columns, and all the columns, transforms and functions that they are made of."""
    pieces = list(columns)
    seen = set(map(id, pieces))
    for piece in pieces:
        held = piece.columns.values() if isinstance(piece, StepView) else _attributes(piece)
        for inner in held:
            if isinstance(inner, _PIECES) and id(inner) not in seen:
                seen.add(id(inner))
                pieces.append(inner)
    return pieces


def _attributes(piece: object) -> Iterator[object]:
    for value in vars(piece).values():
        holds_pieces = isinstance(value, list | tuple) and value and isinstance(value[0], _PIECES)
        yield from value if holds_pieces else [value]


def user_code(pieces: Iterable[object]) -> list[object]:
    """Return the functions among a view's pieces, and the classes that rollreg does not define."""
    code: dict[int, object] = {}
    for piece in pieces:
        if isinstance(piece, Portable | Apply):
            code[id(piece.function)] = piece.function
        if type(piece).__module__.partition(".")[0] not in _own_packages():
            code[id(type(piece))] = type(piece)
    return list(code.values())


@cache
def _own_packages() -> set[str]:
    """Return the names of the core's package and of the built-in plugins'."""
    entries = metadata.distribution("rollreg").entry_points
    return {entry.module.partition(".")[0] for entry in entries}


def code_digest(pieces: Iterable[object]) -> str:
    """Return a hash of the methods of the user's classes, and the data that functions capture.

    It finds edits that change too few steps for a sample to show, as in a dict of labels. Take it
    before the conversion calls the functions, since they may fill caches.
    """
    return digest([_definition(code) for code in user_code(pieces)])


def _definition(code: object) -> list[object]:
    if not inspect.isfunction(code):
        members = vars(code if isinstance(code, type) else type(code)).values()
        return [member.__code__ for member in members if inspect.isfunction(member)]
    captured = list(map(code.__globals__.get, _global_names(code.__code__)))
    for cell in code.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            captured.append(cell.cell_contents)
    keeps_a_log = "append" in code.__code__.co_names
    return [
        value
        for value in captured
        if isinstance(value, _CAPTURED_TYPES) and not (keeps_a_log and isinstance(value, list))
    ]


def _global_names(code: types.CodeType) -> Iterator[str]:
    yield from (op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _global_names(constant)
