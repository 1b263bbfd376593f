"""Giving the columns of a new dataset their provenance. A column without one is never cached."""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from rollreg.columns.base import Column, ComputedColumn
from rollreg.columns.composed import stored_columns
from rollreg.columns.decoded.provenance import Opening, Provenance, is_plain_data, local_status
from rollreg.columns.loaded import LoadedEpisodes
from rollreg.columns.ranges import Ranges
from rollreg.sources.source import Source
from rollreg.spec import Rows
from rollreg.support.digest import digest


def note_dataset(columns: Mapping[str, Column], lengths: Rows) -> None:
    """Let the cache keep these columns' rows for as long as they exist."""
    episodes = None
    for name, column, is_whole_field in _decoded_columns(columns):
        episodes = episodes or Ranges(lengths)
        vars(column)["provenance"] = Provenance(name, episodes if is_whole_field else None)


def note_opening(
    columns: Mapping[str, Column],
    source: Source,
    opener: Callable[..., object],
    settings: tuple[str, Mapping[str, object]],
) -> None:
    """Let every process that opens a source in the same way share its decoded rows.

    That is not done where a user's function has a say in the values, since nothing identifies what
    it does: a `load` or `derive` function, an option, or a format whose `open` has state.

    Args:
        columns: The fields of the dataset that was opened.
        source: What was opened.
        opener: The format's `open`.
        settings: The format's name and its options.
    """
    if not is_plain_data(settings) or not _is_known_by_name(opener, settings[1]):
        return
    package, opening = opener.__module__.partition(".")[0], None
    identity = settings, opener.__module__, opener.__qualname__
    for name, column, _ in _decoded_columns(columns):
        if column.provenance and not _runs_a_function(column):
            opening = opening or Opening(
                source, digest(identity), package, local_status(source), time.time_ns()
            )
            known = replace(column.provenance, name=name, opening=opening, state={})
            vars(column)["provenance"] = known


def _is_known_by_name(opener: Callable[..., object], options: Mapping[str, object]) -> bool:
    """Return whether it is a module's plain function, given only the source and the options."""
    if not inspect.isfunction(opener) or opener.__closure__ or "<" in opener.__qualname__:
        return False
    try:
        inspect.signature(opener).bind("source", **options)
    except TypeError:  # A `functools.partial` has given it more arguments.
        return False
    return True


def _decoded_columns(columns: Mapping[str, Column]) -> Iterator[tuple[str, Column, bool]]:
    """Yield (a unique name, column, whether it is a whole field) for those that decode rows."""
    for field, column in columns.items():
        for number, stored in enumerate(stored_columns(column)):
            if stored.access != "direct":
                yield f"{field!r} {number}" if number else repr(field), stored, stored is column


def _runs_a_function(column: Column) -> bool:
    return isinstance(column._reader()[0], ComputedColumn | LoadedEpisodes)
