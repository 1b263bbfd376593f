"""Choosing a later step of the episode as a sample's goal."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from rollreg.errors import UsageError
from rollreg.samples.anchored import Chosen, Located, Selector
from rollreg.spec import Rows
from rollreg.support.randomness import uniform
from rollreg.support.values import real_number


@dataclass(frozen=True)
class Future:
    """For `Dataset.windows`: one later step of the episode, drawn anew each time that it is read.

    The last step of an episode gives itself. The field has no window axis, and `<name>_offset`
    holds its distance from the anchor. Equal `Future`s in one call of `windows` share their draw,
    so a goal image and a goal state come from the same step.

    Attributes:
        discount: None draws uniformly. A number from 0 and below 1 draws the distance d = 1, 2, ...
            with probability `(1 - discount) * discount ** (d - 1)`, and cuts it at the end.

    Example:
        >>> steps = rr.from_episodes([{"x": np.arange(9)}])
        >>> sample = steps.windows({"goal": ("x", rr.Future(discount=0.9))})[3]
        >>> int(sample["goal"] - sample["goal_offset"])
        3
    """

    discount: float | None = None

    def __post_init__(self) -> None:
        if self.discount is not None:
            object.__setattr__(self, "discount", real_number("discount", self.discount, 0, 1))
        if self.discount == 1:
            raise UsageError("a goal's discount must be below 1: rr.Last() gives the final step")


@dataclass(frozen=True)
class Last:
    """For `Dataset.windows`: the final step of the episode.

    The field has no window axis, and `<name>_offset` holds its distance from the anchor.
    """


class Goal(Selector):
    """Chooses the step that a `Future` or `Last` stands for."""

    def __init__(self, kind: Future | Last) -> None:
        self._kind, self.draws = kind, isinstance(kind, Future)

    def distances(self, at: Located) -> Rows:
        """Return how many steps after its anchor each sample's goal is."""
        if isinstance(self._kind, Last):
            return at.remaining
        draws, discount = uniform(at.keys, self.describe()), self._kind.discount
        if discount is None:
            skipped = draws * at.remaining
        else:
            skipped = np.log1p(-draws) / math.log(discount) if discount else draws * 0
        return np.asarray(np.minimum(1 + np.floor(skipped), at.remaining), np.int64)

    def choose(self, at: Located) -> Chosen:
        return Chosen(at.rows + self.distances(at))

    def describe(self) -> str:
        """Return the goal's kind as text. Draws are keyed by it, so equal goals draw alike."""
        return "last" if isinstance(self._kind, Last) else f"future {self._kind.discount!r}"


class DistanceToGoal(Selector):
    """Looks up a goal's distance in a column of the numbers 0, 1, 2 and so on."""

    rows_are_steps = False

    def __init__(self, goal: Goal) -> None:
        self._goal, self.draws = goal, goal.draws

    def choose(self, at: Located) -> Chosen:
        return Chosen(self._goal.distances(at))
