"""The steps that a format stores if each of its steps has to be a whole transition."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from rollreg.columns.arrays import ArrayColumn
from rollreg.columns.base import Column
from rollreg.columns.ranges import Ranges, rows_of_spans
from rollreg.columns.rearranged import ChosenRows
from rollreg.dataset.dataset import Dataset
from rollreg.errors import UsageError
from rollreg.roles.vocabulary import ACTIONS, ENDS, NEXT
from rollreg.samples.transition_fields import cut_at_ends
from rollreg.spec import Array
from rollreg.steps.episodes import Episode

_FLAGS = (*ENDS, "success", "first", "last")
_OUTCOMES = ("reward", "discount", "success", *ENDS)


def whole_transitions(
    data: Dataset, flags: tuple[str, str], terminal: str | Literal[False] | None = None
) -> Dataset:
    """Return a step for each transition of a dataset, for a writer whose format holds only those.

    Each observation has its next one, and the alignment is "action". So an episode of T rows
    without next observations has T-1 steps, unless its last action led to a terminal. The values
    that are left over are its `meta["last_row"]`, and for arrivals `meta["first_row"]`.

    Args:
        data: Episodes of steps.
        flags: The names for two new fields, which take over the roles "terminal" and "timeout".
        terminal: As for `rollreg.transitions`.

    Raises:
        UsageError: Nothing marks the terminals, or an episode without next observations has a gap
            or goes on after an end.

    Example:
        >>> data = rr.from_episodes([{"obs": [5, 6, 7], "action": [0, 1, 2], "done": [0, 0, 0]}])
        >>> (episode,) = rr.whole_transitions(data, ("ended", "cut_off")).episodes
        >>> episode["next_obs"].tolist(), episode["cut_off"].tolist(), episode.meta["last_row"]
        ([6, 7], [False, True], {'action': 2, 'done': 0})
    """
    view = data.steps_for("whole_transitions")
    view.require_allowed("transitions")
    cut, ends_in_terminal = cut_at_ends(view, terminal)
    roles: dict[str, str | None] = {name: view.roles.get(name) for name in view.fields}
    lacking = [name for name in view.roles.observations if not view.roles.next_of(name)]
    is_whole = view.alignment == "action" and not lacking
    lengths, pieces = view.table.lengths, cut.table.lengths
    if not is_whole:
        if len(pieces) > len(lengths):
            raise UsageError(
                "an episode goes on after its end, and no next observation says how that ended: "
                "call cut_episodes first, or give a flag that ends nothing the role 'success'"
            )
        if view.table.skips_steps.any():
            raise UsageError("keep_steps has left gaps, which a transition would jump over")
        keeps_last = ends_in_terminal & (view.alignment == "action")
        lengths = pieces = np.maximum(lengths - 1 + keeps_last, 0)
        roles |= dict.fromkeys(view.roles.having(*_FLAGS))
    rows = rows_of_spans(view.table.starts, lengths)
    following = np.minimum(rows + 1, (view.table.starts + view.table.lengths - 1).repeat(lengths))
    delayed = view.roles.having(*ACTIONS, *_OUTCOMES) * (view.alignment == "arrival")
    columns: dict[str, Column] = {
        name: ChosenRows(column, following if name in delayed else rows)
        for name, column in view.columns.items()
    }
    for name in lacking:
        twin = _unused(f"next_{name}", columns)
        columns[twin], roles[twin] = ChosenRows(view.fields[name].column, following), NEXT + name
    ended, terminals = (
        _flags_at_ends(pieces, np.ones(len(pieces), bool)),
        _flags_at_ends(pieces, ends_in_terminal),
    )
    columns |= {flags[0]: ArrayColumn(terminals), flags[1]: ArrayColumn(ended & ~terminals)}
    roles |= dict.fromkeys(view.roles.having(*ENDS)) | {flags[0]: "terminal", flags[1]: "timeout"}
    others = [name for name in view.fields if name not in (*lacking, *delayed)]
    metas = [
        {**episode.meta, **_left_over(episode, delayed, others)}
        if len(episode) > steps
        else episode.meta
        for episode, steps in zip(data.episodes, lengths.tolist(), strict=True)
    ]
    result = Dataset(
        columns,
        lengths.tolist(),
        ids=view.table.ids,
        episode_meta=metas,
        meta=view.meta,
        stored_at=data.episodes.stored_at,
        roles=roles,
    )
    return data.with_view(result.view)


def _unused(name: str, taken: Mapping[str, Any]) -> str:
    return _unused(f"{name}_", taken) if name in taken else name


def _flags_at_ends(lengths: Array, values: Array) -> Array:
    """Return a flag for each step, which on the last step of each episode is that one's value."""
    bounds = Ranges(lengths).bounds
    flags = np.zeros(bounds[-1], bool)
    flags[bounds[1:][lengths > 0] - 1] = values[lengths > 0]
    return flags


def _left_over(episode: Episode, of_first: list[str], of_last: list[str]) -> dict[str, Any]:
    """Read the values of the first and the last row that belong to no transition."""
    meta = {}
    for key, fields, row in (("first_row", of_first, 0), ("last_row", of_last, len(episode) - 1)):
        if fields:
            values = episode.read(fields, row, row + 1)
            meta[key] = {
                name: a.item() if a.ndim == 1 else a[0].copy() for name, a in values.items()
            }
    return meta
