"""Telling users when a packed copy of their data would train far faster."""

import warnings
from contextlib import suppress

import numpy as np

from rollreg.columns.base import Column, GroupMember
from rollreg.columns.composed import stored_columns
from rollreg.columns.step_files import StepFiles
from rollreg.errors import DataError, RollregWarning
from rollreg.samples.base import Samples

_warned_of: set[int] = set()  # The recordings about which a warning has been given.


def warn_if_slow_to_shuffle(samples: Samples) -> None:
    """Warn once for a source in which each shuffled sample costs far more than its own steps."""
    for view in samples.views():
        streams = set(view.table.streams.tolist())
        if streams <= _warned_of:
            continue
        slow = [
            (name, stored)
            for name, column in view.columns.items()
            for stored in stored_columns(column)
            if _is_slow(stored)
        ]
        if slow:
            _warned_of.update(streams)
            name, stored = max(slow, key=lambda pair: pair[1].spec.nbytes)
            unit = "episode" if stored.access == "episode" else "step's file"
            warnings.warn(
                f"each shuffled sample of {name!r} costs decoding a whole {unit}. It would be far "
                f'faster packed: run rr.convert(ds, "some/folder", "packed"{_option_for(stored)}) '
                "once, and open that",
                RollregWarning,
                stacklevel=3,
            )


def _is_slow(column: Column) -> bool:
    has_a_file_a_step = isinstance(column, GroupMember) and isinstance(column.group, StepFiles)
    return column.access == "episode" or has_a_file_a_step


def _option_for(column: Column) -> str:
    """Return the option of `packed` that keeps such a field small without loss, as an argument."""
    if column.spec.kind != "image" or not len(column):
        return ""
    with suppress(DataError):  # Reading will meet it too, and report it.
        if column.encoded(np.zeros(1, np.int64)) is not None:
            return ', images="keep"'
    return ', compress="lz4"'
