"""Verifying a source's checksums, so that damage is not passed on under new ones."""

import numpy as np

from rollreg.columns.base import Column
from rollreg.errors import DataError, FaultList
from rollreg.steps.view import StepView

_ROWS_AT_ONCE = 1 << 16


def verify_checksums(view: StepView) -> None:
    """Raise a `DataError` that names the first episode whose stored rows fail a checksum."""
    starts, stops = view.table.starts, view.table.starts + view.table.lengths
    # Episodes that lie end to end are verified together, since there may be millions.
    breaks = np.flatnonzero(starts[1:] != stops[:-1]) + 1
    for run in np.split(np.arange(len(starts)), breaks):
        for name, column in view.columns.items():
            with FaultList().catch():
                _verify_rows(column, starts[run[0]], stops[run[-1]])
                continue
            for episode in run:
                try:
                    _verify_rows(column, starts[episode], stops[episode])
                except DataError as error:
                    error.locate(episode=str(view.table.ids[episode]), field=name)
                    raise


def _verify_rows(column: Column, start: int, stop: int) -> None:
    for first in range(start, stop, _ROWS_AT_ONCE):
        column.verify_checksums(np.arange(first, min(first + _ROWS_AT_ONCE, stop)))
