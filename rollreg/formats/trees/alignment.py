"""Telling from the values how the rows of a file of unknown origin are to be read."""

from collections.abc import Mapping, Sequence

import numpy as np

from rollreg.errors import FaultList
from rollreg.formats.trees.fields import Recording
from rollreg.roles.vocabulary import ACTIONS, Alignment, twin_of


def guess_alignment(recordings: Sequence[Recording], roles: Mapping[str, str]) -> Alignment:
    """Return the alignment that the fields with these roles show.

    Rows hold what led to them if there is a `first` flag or a discount, and every episode starts
    with an action and a reward of zero. The last row is a final state if `last` and `terminal` are
    flags of their own.
    """
    present = set(roles.values())
    if any(map(twin_of, present)):
        return "action"
    if present & {"first", "discount"} and present & {*ACTIONS}:
        dummies = [name for name, role in roles.items() if role in (*ACTIONS, "reward")]
        first = next((name for name, role in roles.items() if role == "first"), None)
        if _all_start_with_zeros(recordings, dummies, first):
            return "arrival"
    return "final-state" if {"last", "terminal"} <= present else "action"


def _all_start_with_zeros(
    recordings: Sequence[Recording], fields: Sequence[str], first: str | None
) -> bool:
    seen = False
    for recording in recordings:
        arrays, starts = recording.tree.arrays, np.unique(recording.cuts.bounds)[:-1]
        usable = [name for name in (*fields, first) if name and name in arrays]
        if any(len(arrays[name]) != recording.steps for name in usable):
            continue
        with FaultList().catch():  # Damage is reported when the episode is read.
            if first and first in arrays:  # A file may begin in the middle of an episode.
                starts = starts[arrays[first].read(starts).reshape(-1) != 0]
            if any(arrays[name].read(starts).any() for name in usable if name != first):
                return False
            seen |= len(starts) > 0
    return seen
