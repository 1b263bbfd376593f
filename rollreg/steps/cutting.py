"""Cutting episodes into shorter ones."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from rollreg.columns.context import ReadContext
from rollreg.columns.ranges import Ranges
from rollreg.errors import UsageError, WrongTypeError
from rollreg.roles.vocabulary import is_scalar
from rollreg.spec import Rows
from rollreg.steps.ends import (
    NO_STEPS,
    ends_and_terminals,
    raised_steps,
    steps_before_firsts,
    with_marked_borders,
)
from rollreg.steps.episodes import Episode
from rollreg.steps.view import StepView
from rollreg.support.names import require_known_fields


def cut_episodes(
    view: StepView, flag: str | Callable[[Episode], Any] | None, context: ReadContext
) -> StepView:
    """Return the view of `Dataset.cut_episodes`."""
    if flag is None:
        ends, _ = ends_and_terminals(view)
        return cut_after(view, np.union1d(np.setdiff1d(ends, ends - 1), steps_before_firsts(view)))
    if callable(flag):
        return cut_after(view, _chosen_steps(view, flag, context))
    if not isinstance(flag, str):
        raise WrongTypeError(
            f"cut_episodes takes a field or a function of an episode, not {flag!r}"
        )
    require_known_fields([flag], view.fields)
    if not is_scalar(spec := view.specs[flag]):
        raise UsageError(f"cut_episodes needs one number for each step, but {flag!r} is {spec}")
    return cut_after(view, raised_steps(view, flag))


def cut_after(view: StepView, steps: Rows) -> StepView:
    """Start a new episode after each of these steps, which are numbered through all episodes.

    The pieces of an episode get its metadata, and the ids `<id>/0`, `<id>/1` and so on.
    """
    table, episodes = view.table, Ranges(view.table.lengths)
    owners, firsts = episodes.locate(np.setdiff1d(steps + 1, episodes.bounds))
    if not len(owners):
        return view
    counts = np.bincount(owners, minlength=len(table)) + 1
    parents = np.arange(len(table)).repeat(counts)
    numbers = np.arange(len(parents)) - Ranges(counts).bounds[parents]
    first, stop = np.zeros(len(parents), np.int64), table.lengths[parents]
    first[numbers > 0] = stop[numbers < counts[parents] - 1] = firsts
    pieces = table.pick(parents).trim(first, stop)
    ids = (
        f"{name}/{number}" if count > 1 else name
        for name, number, count in zip(pieces.ids, numbers, counts[parents], strict=True)
    )
    return with_marked_borders(replace(view, table=pieces.with_ids(ids)))


def _chosen_steps(view: StepView, choose: Callable[[Episode], Any], context: ReadContext) -> Rows:
    bounds, found = Ranges(view.table.lengths).bounds, [NO_STEPS]
    for position in np.flatnonzero(view.table.lengths).tolist():
        episode = Episode(view, position, context)
        flags = np.asarray(choose(episode))
        if flags.shape[:1] != (len(episode),) or flags.size != len(episode):
            raise UsageError(
                f"cut_episodes needs a flag for each of the {len(episode)} steps of episode "
                f"{episode.id!r}, but the function gave an array of shape {flags.shape}"
            )
        found.append(bounds[position] + np.flatnonzero(flags))
    return np.concatenate(found)
