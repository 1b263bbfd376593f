"""`rollreg.episode_stats`: a row for each episode, with hints at those that deserve a look."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from rollreg.dataset.dataset import Dataset
from rollreg.errors import FaultList, RollregWarning, WrongTypeError
from rollreg.inspection.nonfinite import unmeasured
from rollreg.inspection.statistics.groups import FieldGroups, group_fields
from rollreg.inspection.statistics.outliers import Marks, outliers
from rollreg.inspection.statistics.profiles import Profile, content_hash, profile
from rollreg.steps.episodes import Episodes
from rollreg.support.progress import ProgressOption, progress_bar
from rollreg.support.threads import ordered_map


def episode_stats(
    ds: Dataset, *, deep: bool = False, progress: ProgressOption = None
) -> list[dict[str, Any]]:
    """Describe each episode, and mark those that stand out, so that you know what to look at.

    An episode is marked if it is far shorter or longer than the others, has a frozen state, a
    spike, values far outside the others', a gap in time or an empty instruction, is an exact copy
    of an earlier one, or cannot be read. Marks are hints: a marked episode may well be good.

    Args:
        ds: A dataset of steps.
        deep: Also read the cameras, to find one that is frozen or black.
        progress: Whether to draw a bar, or a function to call with (done, total).

    Returns:
        A dict of plain data for each episode, in order. It has the `id`, the `length`, the `task`,
        the share of `idle` steps, the `marks` as a list of reasons, and under `fields` the `min`,
        `max` and largest `jump` from one step to the next of each field of numbers. Whatever is
        unknown is None.

    Example:
        >>> episodes = [{"state": np.arange(n) + 0.5} for n in (30, 32, 3, 29, 31)]
        >>> rows = rr.episode_stats(rr.from_episodes(episodes))
        >>> [(row["id"], row["marks"]) for row in rows if row["marks"]]
        [('2', ['far shorter: 3 steps, where 30 are usual'])]
    """
    if not isinstance(ds, Dataset):
        raise WrongTypeError(f"episode_stats takes a Dataset, not {type(ds).__name__}: use rr.open")
    ds.steps_for("episode_stats")
    groups, episodes = group_fields(ds), ds.with_context(cpus=1, seed=0).episodes
    profiles = []
    with progress_bar("Describing episodes", len(episodes), progress) as advance:
        for found in ordered_map(lambda episode: profile(episode, groups, bool(deep)), episodes):
            profiles.append(found)
            advance(1)
    rows = [_row(found, groups) for found in profiles]
    marks = (
        _not_finite(profiles, ds),
        outliers(profiles, groups),
        _copies(profiles, groups, episodes),
    )
    for position, reason in chain(*marks):
        rows[position]["marks"].append(reason)
    return rows


def _row(found: Profile, groups: FieldGroups) -> dict[str, Any]:
    fields = {
        name: {
            "min": _number(np.fmin.reduce(trace.low)),
            "max": _number(np.fmax.reduce(trace.high)),
            "jump": _number(trace.jumps.max()),
        }
        for name, trace in found.traces.items()
        if name in groups.numbers
    }
    idle = None if found.idle_steps is None else found.idle_steps / (found.length or 1)
    known = {"id": found.id, "length": found.length, "task": found.task, "idle": idle}
    return {**known, "marks": [], "fields": fields}


def _number(value: Any) -> float | None:
    return None if np.isnan(value) else float(value)


def _not_finite(profiles: Sequence[Profile], ds: Dataset) -> Marks:
    """Yield each episode with NaN or infinity, other than in a sensor that never has a value."""
    for name in ds.specs:
        found = {i: p.traces[name].nonfinite for i, p in enumerate(profiles) if name in p.traces}
        dimensions, note = unmeasured(ds, name, found.values())
        if note:
            warnings.warn(note, RollregWarning, stacklevel=3)
        for i, own in found.items():
            if count := own.beyond(dimensions).values:
                yield i, f"not finite: {name} has {count} NaN or infinite values"


def _copies(profiles: Sequence[Profile], groups: FieldGroups, episodes: Episodes) -> Marks:
    """Yield each episode whose values are those of an earlier one, whatever its counters say."""
    alike: dict[object, list[int]] = {}
    for position, found in enumerate(profiles):
        if found.length and not found.fault and (groups.measured or groups.cameras):
            alike.setdefault((found.length, found.content), []).append(position)
    for positions in (group for group in alike.values() if len(group) > 1):
        # A few buttons or flags can agree by chance, and then the pictures have to agree too.
        traces = [
            trace
            for name, trace in profiles[positions[0]].traces.items()
            if name in groups.measured
        ]
        has_fractions = any((trace.jumps % 1).any() for trace in traces)
        originals: dict[str, int] = {}
        for position in positions:
            with FaultList().catch():  # With a damaged camera, it is no exact copy.
                pictures = "" if has_fractions else content_hash(episodes[position], groups.cameras)
                if (first := originals.setdefault(pictures, position)) != position:
                    yield position, f"duplicate: an exact copy of episode {profiles[first].id}"
