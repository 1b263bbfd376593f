"""Classifying an error as a fault of the data, a failure of the machine, or a bug in a plugin.

Only a fault of the data may become a `DataError`, since episodes are skipped for those.
"""

from __future__ import annotations

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from rollreg.errors import (
    ChangedFileError,
    DataError,
    MachineError,
    PluginError,
    RollregError,
    add_note,
    machine_failure,
)

__all__ = ["blamed", "blaming", "is_bug", "is_data_fault", "machine_failure", "note_if_bug"]

# No content of a file makes a parser raise these.
_BUGS = (NameError, ImportError)
# Odd content can cause these too, but in code that we do not know, a bug is more likely.
_LIKELY_BUGS = (AttributeError, TypeError, AssertionError, NotImplementedError)
# What parsed content consists of. A damaged file can put one of these in the place of another.
_PARSED_TYPES = (
    type(None),
    bool,
    int,
    float,
    str,
    bytes,
    list,
    tuple,
    dict,
    np.ndarray,
    np.generic,
)
_WRONG_CALL = re.compile(r"(keyword|keyword-only|positional) argument|takes no arguments")


def is_bug(error: BaseException) -> bool:
    """Return whether an error shows that code is wrong or does not fit a library's version.

    That is a missing name, module or attribute, or a call that does not fit the function.
    """
    if isinstance(error, RollregError):
        return False
    if isinstance(error, AttributeError):
        return error.name is None or not isinstance(error.obj, _PARSED_TYPES)
    if isinstance(error, TypeError):
        return bool(_WRONG_CALL.search(str(error)))
    return isinstance(error, _BUGS)


def is_data_fault(error: BaseException) -> bool:
    """Return whether an episode may be skipped for this error.

    That takes a `DataError`, and not one that a plugin made of a failure of the machine. A file
    that changed while it was read is no reason either, since it may be sound when opened again.
    """
    return (
        isinstance(error, DataError)
        and not isinstance(error, ChangedFileError)
        and machine_failure(error) is None
    )


def blamed(error: Exception, file: object, problem: str, *, plugin: str | None = None) -> Exception:
    """Return the error to raise in place of one that came up while `file` was being read.

    Args:
        error: What was raised.
        file: The file or folder that was being read.
        problem: What to say if the data is at fault, such as "cannot be read as HDF5".
        plugin: Names the code that ran, such as "the format 'lab'", if it is not rollreg's own.

    Returns:
        For a failure of the machine or the network, a `MachineError`, or the `FetchError` or
        `MemoryError` behind it. For a bug, a `PluginError` that shows the traceback. Any other
        error of rollreg's as it is, and for all the rest a `DataError`.
    """
    if isinstance(failure := machine_failure(error), RollregError | MemoryError):
        return failure
    if failure is not None:
        return MachineError.of(file, failure)
    if isinstance(error, RollregError | Warning):  # The user has made warnings errors.
        return error
    if is_bug(error) or (plugin and isinstance(error, _LIKELY_BUGS)):
        trace = "".join(traceback.format_exception(error)).rstrip()
        return PluginError(
            f"{plugin or 'rollreg or a library that it calls'} has a bug: {type(error).__name__}: "
            f"{error}. It came up while reading {file}\n{trace}"
        )
    return DataError(f"{problem}: {type(error).__name__}: {error}", file)


def note_if_bug(error: Exception, column: type) -> None:
    """Name the plugin in an error that one of its columns raised, if that looks like a bug.

    The error keeps its class, since programs may catch what their own columns raise.
    """
    package = column.__module__.partition(".")[0]
    looks_like_bug = isinstance(error, _BUGS + _LIKELY_BUGS) and not isinstance(error, RollregError)
    if looks_like_bug and package != "rollreg":
        add_note(error, f"The plugin {package!r} has a bug: its {column.__name__} raised this")


@contextmanager
def blaming(file: object, problem: str, *, plugin: str | None = None) -> Iterator[None]:
    """Turn a parser's errors in the `with` block into a `DataError` that names the file.

    A failure of the machine or the network, and a bug in code, become errors of their own kinds,
    so that no episode is skipped for them.

    Args:
        file: The file or folder that is being read.
        problem: What to say if the data is at fault, such as "cannot be read as HDF5".
        plugin: Names the code that runs, such as "the format 'lab'", if it is not rollreg's own.

    >>> with blaming("meta.json", "is not a number"):
    ...     int("seven")
    Traceback (most recent call last):
    rollreg.errors.DataError: meta.json: is not a number: ValueError: invalid literal for int() \
with base 10: 'seven'
    """
    try:
        yield
    except Exception as error:
        verdict = blamed(error, file, problem, plugin=plugin)
        if verdict is error:
            raise
        raise verdict from error
