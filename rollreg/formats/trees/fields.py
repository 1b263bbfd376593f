"""Deciding which arrays are fields, since recorders also save logs and tables of other lengths."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from rollreg.columns.base import Column
from rollreg.columns.rearranged import Spans
from rollreg.formats.trees.cutting import Cuts
from rollreg.formats.trees.group import Piece
from rollreg.formats.trees.metadata import fits_metadata
from rollreg.formats.trees.tree import Tree
from rollreg.roles.vocabulary import ACTIONS, ENDS

Use: TypeAlias = Literal["steps", "steps and final", "episodes", "tree"]
"""What an array has a row for. With "steps and final", each episode has one more."""

_USES: tuple[Use, ...] = ("steps", "steps and final", "episodes", "tree")
# The share of the trees in which an array has to fit. In the others it is then a fault.
_SHARE_WITH_A_ROLE, _SHARE_WITHOUT = 0.5, 0.9


class Recording(NamedTuple):
    """A tree whose arrays hold one episode, or several end to end."""

    tree: Tree
    cuts: Cuts

    @property
    def steps(self) -> int:
        """The number of steps in all its episodes."""
        return int(self.cuts.bounds[-1])

    def uses(self, array: Column) -> list[Use]:
        """Return all that one of its arrays can have a row for, going by its length."""
        rows, steps, episodes = len(array), self.steps, len(self.cuts.stored_bounds) - 1
        uses: list[Use] = ["steps"] if rows == steps else []
        if rows in (steps + episodes, steps + 1):
            uses.append("steps and final")
        if rows in (episodes, 1) and fits_metadata(array):
            uses.append("episodes" if rows == episodes else "tree")
        return uses

    def pieces(self, uses: Mapping[str, Use]) -> dict[str, Piece]:
        """Return its fields. An array with final rows gives `<name>` and `next_<name>`."""
        pieces = {}
        lengths = np.diff(self.cuts.stored_bounds)
        for name, array in self.tree.arrays.items():
            if uses.get(name) == "steps":
                pieces[name] = Piece(array, len(array))
            elif uses.get(name) != "steps and final":
                continue
            elif len(lengths) > 1 and len(array) == self.steps + len(lengths):
                starts = self.cuts.stored_bounds[:-1] + np.arange(len(lengths))
                pieces[name] = Piece(Spans(array, starts, lengths), self.steps)
                pieces[f"next_{name}"] = Piece(Spans(array, starts + 1, lengths), self.steps)
            else:
                pieces[name] = Piece(array, len(array) - 1)
                pieces[f"next_{name}"] = Piece(array, len(array) - 1, first_row=1)
        return pieces


def choose_uses(
    recordings: Sequence[Recording], roles: Mapping[str, str | None]
) -> tuple[dict[str, Use], dict[str, str]]:
    """Return the use of each array that has one, and the reason for each that stays unread.

    Most of the recordings decide, so that an array which is cut short in one is a fault there.
    """
    present, fitting = Counter[str](), Counter[tuple[str, Use]]()
    unread: dict[str, str] = {}
    for recording in recordings:
        unread |= recording.tree.unread
        for name, array in recording.tree.arrays.items():
            if name not in recording.cuts.indexes:
                present[name] += 1
                for use in recording.uses(array):
                    fitting[name, use] += 1
    uses: dict[str, Use] = {}
    total = len(recordings)
    for name, count in present.items():
        role = roles.get(name)
        has_no_final = role in (*ACTIONS, "reward", *ENDS) or f"next_{name}" in present
        possible = [use for use in _USES if not (use == "steps and final" and has_no_final)]
        use = max(possible, key=lambda use: fitting[name, use])
        fits, is_metadata = fitting[name, use], use in ("episodes", "tree")
        if role and fits >= max(1, _SHARE_WITH_A_ROLE * (count if is_metadata else total)):
            uses[name] = use
        elif _is_essential(name, role) and count >= _SHARE_WITH_A_ROLE * total:
            uses[name] = "steps"
        elif fits == count if is_metadata else count == total and fits >= _SHARE_WITHOUT * total:
            uses[name] = use
        elif count < total:
            unread[name] = f"only {count} of {total} episodes have this array"
        else:
            unread[name] = "does not have a row for each step"
    return uses, {name: reason for name, reason in unread.items() if name not in uses}


def _is_essential(name: str, role: str | None) -> bool:
    """Return whether an array has to have steps, so that another length is damage."""
    is_observation = role is not None and name.removeprefix("next_").startswith("obs")
    return "/" not in name and (role in (*ACTIONS, "reward", *ENDS) or is_observation)
