"""The view of a reader's columns, from which all other views are made."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rollreg.columns.base import Column
from rollreg.columns.decoded.enrolling import note_dataset
from rollreg.errors import DataError, WrongTypeError
from rollreg.roles.guessing import guess_alignment
from rollreg.roles.vocabulary import Alignment
from rollreg.steps.fields import Field, Recipe
from rollreg.steps.gaps import Gaps
from rollreg.steps.table import EpisodeTable
from rollreg.steps.view import StepView


def require_columns(columns: object) -> None:
    """Raise a `WrongTypeError` unless this is a dict of columns by name."""
    if not isinstance(columns, Mapping):
        raise WrongTypeError("Dataset takes a dict of Columns: use rr.open or rr.from_episodes")
    for name, column in columns.items():
        if not isinstance(name, str) or not isinstance(column, Column):
            raise WrongTypeError(f"expected names and Columns, not {name!r}: {type(column)}")


def stored_view(
    columns: Mapping[str, Column],
    table: EpisodeTable,
    gaps: Gaps,
    *,
    meta: Mapping[str, Any],
    recording: str | None,
    roles: Mapping[str, str | None],
    alignment: Alignment | None,
    has_terminals: bool | None,
) -> StepView:
    """Return the view of `Dataset`'s arguments. What they leave open is guessed."""
    _require_rows(columns, int(table.lengths.sum()))
    note_dataset(columns, table.lengths)
    if recording is not None:
        table = table.in_recording("recording", recording)
    view = StepView({}, table, {}, gaps=gaps, has_named_recording=recording is not None)
    view = view.with_fields(
        {name: Field(c, Recipe("stored", name, step=c.spec)) for name, c in columns.items()}
    )
    view = replace(view, labels=view.labels.with_roles(roles, view.specs))
    if has_terminals is None:  # A source that marks only its last steps has nothing more to say.
        has_terminals = bool(view.roles.having("terminal", "done") or not view.roles.one("last"))
    view = replace(view, has_terminals=has_terminals).with_meta(meta, view.specs, strict=False)
    return view.with_alignment(alignment or guess_alignment(view.specs))


def _require_rows(columns: Mapping[str, Column], steps: int) -> None:
    for name, column in columns.items():
        if len(column) != steps:
            file = next(iter(column.files(np.arange(min(len(column), 1)))), None)
            raise DataError(f"expected {steps} steps, found {len(column)}", file, field=name)
