"""The search for episodes in each tree: first by the arrays' names, and then within the arrays."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from rollreg.columns.base import Column
from rollreg.errors import DataError, UsageError
from rollreg.formats.trees.cutting import Cuts, find_cuts, with_timeouts
from rollreg.formats.trees.fields import Recording
from rollreg.formats.trees.grouping import split_by_names
from rollreg.formats.trees.indexes import index_kind
from rollreg.formats.trees.tree import Tree, count_steps, damaged_tree, role_of_name
from rollreg.roles.guessing import guess_roles
from rollreg.roles.vocabulary import ACTIONS, ENDS, twin_of
from rollreg.support.values import whole_number


def guessed_roles(
    trees: Sequence[Tree], declared: Mapping[str, str | None]
) -> dict[str, str | None]:
    """Return the role that each array of any tree would have as a field."""
    specs = {name: array.spec for tree in trees for name, array in tree.arrays.items()}
    return guess_roles(specs) | dict(declared)


@dataclass(frozen=True)
class Search:
    """The options of `from_trees` that decide where episodes start."""

    layout: str | None
    steps_of: str | None
    episodes_by: str | None
    max_episode_steps: int | None
    declared: Mapping[str, str | None]
    for_many: Callable[[Column], Column] | None

    def __post_init__(self) -> None:
        if self.layout not in (None, "episode", "episodes"):
            raise UsageError(f"layout is 'episode' or 'episodes', not {self.layout!r}")
        if self.max_episode_steps is not None:
            whole_number("max_episode_steps", self.max_episode_steps, 1)

    def recordings(self, trees: Sequence[Tree]) -> list[Recording]:
        """Return the trees, or their groups, each with the bounds of its episodes."""
        if not trees:
            raise UsageError("from_trees needs at least one tree")
        files = trees
        is_known = self.layout == "episode" or any(tree.steps is not None for tree in trees)
        is_flat = any(self.steps_of in t.arrays or self.episodes_by in t.arrays for t in trees)
        if not is_known and not is_flat:
            trees = split_by_names(trees, insist=self.layout == "episodes") or trees
        roles = {} if is_known else guessed_roles(trees, self.declared)
        recordings = []
        for tree in trees:
            try:
                recordings.append(self._recording(tree, roles, is_known, alone=len(trees) == 1))
            except DataError as error:
                recordings.append(Recording(damaged_tree(tree.id, tree.file, error), Cuts.none(0)))
        is_one = len(recordings) == 1 and not (
            recordings[0].tree.damaged or self.has_cut(recordings[0])
        )
        if self.layout == "episodes" and is_one and trees is files:
            problem = "nothing marks several episodes: name the array that does with episodes_by="
            raise DataError(problem, trees[0].file)
        return recordings

    def has_cut(self, recording: Recording) -> bool:
        """Return whether a recording's arrays hold episodes end to end, or were said to."""
        is_said = self.episodes_by is not None or self.max_episode_steps is not None
        return not recording.tree.damaged and (is_said or len(recording.cuts.bounds) > 2)

    def _recording(
        self, tree: Tree, roles: Mapping[str, str | None], is_known: bool, *, alone: bool
    ) -> Recording:
        if tree.error:
            raise tree.error
        steps = self._count_steps(tree) if tree.steps is None else tree.steps
        if is_known:
            return Recording(tree, Cuts.none(steps))
        if alone and self.episodes_by is None and self.steps_of is None:
            _refuse_stacked_episodes(tree, roles)
        cuts = find_cuts(tree, steps, roles, self.episodes_by, guess=alone)
        guessed = [
            name for name in cuts.indexes if name != self.episodes_by and not index_kind(name)
        ]
        if guessed and self.layout is None:
            raise DataError(
                f"can be read in two ways: as {len(cuts.bounds) - 1} episodes that {guessed[0]} "
                'marks, with layout="episodes"; or as one episode, with layout="episode". On the '
                "command line, pass -o layout=",
                tree.file,
            )
        if not self.has_cut(Recording(tree, cuts)):
            # A lone buffer may have no raised flag, since all its episodes ran out of time.
            has_twins = any(twin_of(roles.get(name)) for name in tree.arrays)
            if not (alone and has_twins and cuts.is_finished is False):
                return Recording(tree, cuts)
        if self.for_many:
            arrays = {name: self.for_many(array) for name, array in tree.arrays.items()}
            tree = replace(tree, arrays=arrays)
        return Recording(tree, with_timeouts(cuts, tree.arrays, roles, self.max_episode_steps))

    def _count_steps(self, tree: Tree) -> int:
        if not tree.arrays:
            raise DataError("expected arrays with a row for each step, found none", tree.file)
        if self.steps_of is None:
            return count_steps(
                {n: a for n, a in tree.arrays.items() if not index_kind(n)} or tree.arrays
            )
        if self.steps_of not in tree.arrays:
            problem = "expected this array, which steps_of names"
            raise DataError(problem, tree.file, field=self.steps_of)
        return len(tree.arrays[self.steps_of])


def _refuse_stacked_episodes(tree: Tree, roles: Mapping[str, str | None]) -> None:
    """Refuse arrays with a second axis in common, one of which may count episodes."""
    specs = {name: array.spec for name, array in tree.arrays.items()}
    actions = [name for name in specs if roles.get(name) in ACTIONS]
    sizes = {specs[name].shape[:1] for name in actions}
    if len(sizes) != 1 or (size := sizes.pop()) in ((), (1,)):
        return
    scalars = [specs[name] for name in specs if role_of_name(name) in ("reward", *ENDS)]
    states = [specs[name] for name in specs if roles.get(name) == "state"]
    others = scalars or (states if len(specs[actions[0]].shape) > 1 else [])
    # Observations may have one more along that axis.
    if others and all(spec.shape[:1] in (size, (int(size[0] or 0) + 1,)) for spec in others):
        shape = (len(tree.arrays[actions[0]]), *specs[actions[0]].shape)
        raise DataError(
            f"can be read in two ways, since {actions[0]} is {shape}: as one episode of {shape[0]} "
            'steps, with layout="episode"; or as episodes or environments that are stacked along '
            "one of the first two axes, whose slices you can give to rollreg.from_episodes",
            tree.file,
        )
