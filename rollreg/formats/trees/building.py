"""Making a dataset of trees of named arrays."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rollreg.columns.arrays import per_episode
from rollreg.columns.base import Column
from rollreg.columns.rearranged import Spans
from rollreg.columns.survey import Layout, survey
from rollreg.dataset.dataset import Dataset
from rollreg.errors import DataError, FaultList
from rollreg.formats.sidecar import Sidecar
from rollreg.formats.trees import metadata
from rollreg.formats.trees.alignment import guess_alignment
from rollreg.formats.trees.cutting import Cuts
from rollreg.formats.trees.episodes import (
    FoundEpisode,
    instruction_array,
    list_episodes,
    with_entries,
)
from rollreg.formats.trees.fields import Recording, Use, choose_uses
from rollreg.formats.trees.group import TreeGroup
from rollreg.formats.trees.searching import Search, guessed_roles
from rollreg.formats.trees.strays import without_strays
from rollreg.formats.trees.tree import Tree, damaged_tree
from rollreg.roles.vocabulary import NEXT, fits
from rollreg.spec import Spec
from rollreg.steps.gaps import Refusal


def from_trees(
    trees: Sequence[Tree],
    *,
    layout: str | None = None,
    steps_of: str | None = None,
    episodes_by: str | None = None,
    max_episode_steps: int | None = None,
    fps: float | None = None,
    for_many: Callable[[Column], Column] | None = None,
    sidecar: Sidecar | None = None,
    **options: Any,
) -> Dataset:
    """Return the dataset of files that hold named arrays, finding its episodes and fields.

    It is for a format's `open`. Episodes are found by numbered names such as `demo_3/obs` or
    `obs_3`, by an array of starts, ends or lengths, by a column of episode numbers, and at flags.
    An array with a row for each step is a field, and one with a final row more also gives
    `next_<name>`. One with a row for each episode is metadata. Any other is `unread`.

    Args:
        trees: What each file holds. One that is damaged becomes an episode that raises when used.
        layout: "episode" if each tree is one, or "episodes" if it has several. By default, a tree
            that can be either is refused.
        steps_of: The array that has a row for each step. By default the actions or the rewards,
            and without those the commonest length counts.
        episodes_by: The array that marks the episodes, if its name does not show that. If it is the
            terminal and nothing shows the time-outs, uses that could cross a reset are refused.
        max_episode_steps: The time limit, at which episodes end if no flag marks time-outs.
        fps: The rate, if the files have no value `fps`.
        for_many: Gives the column to read in place of an array that holds several episodes, such
            as one that decompresses it only once.
        sidecar: What a writer kept of the whole, for trees that are an episode each.
        **options: `meta`, `roles`, `unread` and the other arguments of `Dataset` about the whole.

    Raises:
        DataError: No episode can be read, or a tree can be read in two ways.
        UsageError: An option is wrong.

    Example:
        >>> arrays = {"obs": np.arange(5.0), "action": np.ones(5), "episode_ends": np.array([2, 5])}
        >>> columns = {name: rr.columns.ArrayColumn(array) for name, array in arrays.items()}
        >>> data = rr.from_trees([rr.Tree("log", rr.locate("."), columns)])
        >>> list(data.specs), [len(episode) for episode in data.episodes]
        (['obs', 'action'], [2, 3])
    """
    declared = dict(options.pop("roles", None) or {})
    search = Search(layout, steps_of, episodes_by, max_episode_steps, declared, for_many)
    is_known = any(tree.steps is not None for tree in trees)
    trees, strays = (trees, {}) if is_known else without_strays(trees)
    recordings = search.recordings(trees)
    roles = guessed_roles([recording.tree for recording in recordings], declared)
    uses, unread = choose_uses([r for r in recordings if not r.tree.damaged], roles)
    is_one_table = len(recordings) == 1 and search.has_cut(recordings[0])
    episodes: list[FoundEpisode] = []
    for number, recording in enumerate(recordings):
        try:
            episodes += list_episodes(recording, uses, search.has_cut(recording), is_one_table)
        except DataError as error:
            tree = damaged_tree(recording.tree.id, recording.tree.file, error)
            recordings[number] = Recording(tree, Cuts.none(0))
            episodes.append(FoundEpisode(tree.id, tree.damaged[""], {}))
    sound = [recording for recording in recordings if not recording.tree.damaged]
    columns = _columns(recordings, uses, sidecar.specs if sidecar else {}, is_one_table)
    declared = _twins(sound, uses) | declared
    if instruction := instruction_array(sound, episodes, uses, roles):
        lengths = [e.length if isinstance(e.length, int) else 0 for e in episodes]
        texts = [str(episode.meta.get(instruction, "")) for episode in episodes]
        columns[instruction] = per_episode(np.array(texts, object), lengths)
        declared[instruction] = "instruction"

    meta = {**(trees[0].values if is_one_table else {}), **options.pop("meta", {})}
    rate = metadata.common_rate([meta, *(episode.meta for episode in episodes)], fps)
    arguments: dict[str, Any] = options | {
        "ids": [episode.id for episode in episodes],
        "episode_meta": [episode.meta for episode in episodes],
        "meta": meta if rate is None or (fps is None and "fps" in meta) else meta | {"fps": rate},
        "roles": {
            name: role
            for name, role in declared.items()
            if name in columns and fits(role or "", columns[name].spec)
        },
        "unread": unread | strays | dict(options.get("unread", {})),
        "refusals": [*options.get("refusals", ()), *_refusals(sound, episodes_by)],
    }
    sidecar = sidecar and with_entries(sidecar, recordings)
    counts = [episode.length for episode in episodes]
    data = (
        sidecar.dataset(columns, counts, **arguments)
        if sidecar
        else Dataset(columns, counts, **arguments)
    )
    if "alignment" in options or is_known:
        return data
    return data.with_roles({}, guess_alignment(sound, data.roles))


def _columns(
    recordings: Sequence[Recording],
    uses: Mapping[str, Use],
    known: Mapping[str, Spec],
    is_one_table: bool,
) -> dict[str, Column]:
    """Return each field's column, through all the recordings."""
    pieces = [recording.pieces(uses) for recording in recordings]
    layouts = [
        tree.error or Layout(tree.file, {n: (p.steps, p.array.spec) for n, p in own.items()})
        for (tree, _), own in zip(recordings, pieces, strict=True)
    ]
    found = survey(layouts, lengths=[recording.steps for recording in recordings])
    if not found.specs:
        raise DataError("expected arrays with a row for each step", recordings[0].tree.file)
    if is_one_table:  # Its arrays are the columns, and a fault in one spoils every episode.
        FaultList(found.faults.values()).raise_if_any()
        return {
            name: array if steps == len(array) else Spans(array, [first_row], [steps])
            for name, (array, steps, first_row) in pieces[0].items()
        }
    specs = {name: _with_kind(spec, known.get(name)) for name, spec in found.specs.items()}
    return TreeGroup(replace(found, specs=specs), pieces).columns()


def _with_kind(spec: Spec, written: Spec | None) -> Spec:
    if written is None or (written.dtype, len(written.shape)) != (spec.dtype, len(spec.shape)):
        return spec
    return replace(written, shape=spec.shape)


def _twins(recordings: Sequence[Recording], uses: Mapping[str, Use]) -> dict[str, str | None]:
    """Return the roles of the `next_` fields. One that holds a reset's observation has none."""
    longer = [name for name, use in uses.items() if use == "steps and final"]
    roles: dict[str, str | None] = {f"next_{name}": NEXT + name for name in longer}
    for tree, cuts in (recording for recording in recordings if len(recording.cuts.bounds) > 2):
        rows = cuts.bounds[-1] + len(cuts.bounds) - 1
        roles |= {f"next_{n}": None for n in longer if len(tree.arrays.get(n, ())) < rows}
    return roles


def _refusals(recordings: Sequence[Recording], episodes_by: str | None) -> list[Refusal]:
    hiding = [r.tree.file for r in recordings if episodes_by and r.cuts.may_hide_timeouts]
    reason = (
        "marks no time-outs, so an episode that ran out of time is joined to the next. Give the "
        "environment's time limit as max_episode_steps=, or -o max_episode_steps="
    )
    return [
        Refusal(f"{file}: {reason}", ("windows", "transitions", "convert")) for file in hiding[:1]
    ]
