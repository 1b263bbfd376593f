"""Finding episodes by the names of arrays, as in `episode_3/obs` or `obs_3`."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import islice

from rollreg.columns.base import Column
from rollreg.errors import DataError
from rollreg.formats.trees.splitting import (
    BY_GROUP,
    BY_NUMBER,
    NUMBER,
    Episodes,
    Place,
    Splitter,
    by_array,
    by_number,
    episodes_of,
    partition,
    split_tree,
    usual_fields,
)
from rollreg.formats.trees.tree import Tree, count_steps, role_of_name, words_of
from rollreg.support.names import abridged

_TREES_SAMPLED = 20
_STEP_GROUP = re.compile(r"(^|/)(step|timestep|frame)[-_]?[0-9]+(/|$)", re.IGNORECASE)
# What a single episode has several of.
_PART_WORDS = {"agent", "player", "robot", "arm", "hand", "finger", "joint", "left", "right"}
_PART_WORDS |= {"cam", "camera", "view", "sensor", "layer"}


def split_by_names(trees: Sequence[Tree], *, insist: bool) -> list[Tree] | None:
    """Return a tree for each episode that the names mark, or None if they mark none.

    Args:
        trees: What the files hold. The first few decide how all are read.
        insist: Whether the user has said that a file holds several episodes.

    Raises:
        DataError: The names can be those of episodes or of fields.
    """
    sample = list(islice((tree for tree in trees if tree.arrays), _TREES_SAMPLED))
    if not sample:
        return None
    _refuse_groups_of_steps(sample[0])
    splitters: list[Splitter] = [*BY_GROUP, *sorted(BY_NUMBER, key=partial(_misfit, sample[0]))]
    splitter = next((s for s in splitters if _names_episodes(sample, s, insist)), None)
    if splitter is None and len(trees) == 1 and _arrays_are_episodes(sample[0], insist):
        splitter = by_array
    if splitter is None:
        return None
    return [part for tree in trees for part in split_tree(tree, splitter, alone=len(trees) == 1)]


def _misfit(tree: Tree, splitter: Splitter) -> tuple[int, int]:
    """Return how many arrays the episodes would lack, and how many lengths they would mix."""
    episodes = partition(tree.arrays, splitter)[0].values()
    fields = {field for arrays in episodes for field in arrays}
    lacking = sum(len(fields) - len(arrays) for arrays in episodes)
    return lacking, sum(len({*map(len, arrays.values())}) for arrays in episodes)


def _refuse_groups_of_steps(tree: Tree) -> None:
    steps = [path for path in tree.arrays if _STEP_GROUP.search(path)]
    if len(steps) > max(2, len(tree.arrays) / 2):
        raise DataError(
            f"has arrays for each step, such as {steps[0]}, and not arrays with a row for each: "
            "stack them in a function that you give to rollreg.from_episodes",
            tree.file,
        )


def _names_episodes(sample: Sequence[Tree], splitter: Splitter, insist: bool) -> bool:
    """Return whether this way of reading the names gives episodes, rather than fields."""
    tree = max(sample, key=lambda tree: len(tree.arrays))
    episodes, rest = episodes_of(tree, splitter)
    fields = usual_fields(episodes)
    places = [p for p in map(splitter, tree.arrays) if p and p.episode in episodes]
    if not fields or any(_has_episode_number(field) for field in fields):
        return False
    is_named = all(_has_episode_number(place.label) for place in places)
    if is_named and splitter in BY_GROUP:
        return True
    lengths = [{*map(count_steps, episodes_of(each, splitter)[0].values())} for each in sample]
    lengths_differ = any(len(own) > 1 for own in lengths)
    if len(sample) == 1 and _are_nameless_and_alike(tree):
        is_paired = all(len({*map(len, arrays.values())}) == 1 for arrays in episodes.values())
        is_by_task = is_named and all("/" in path for path in tree.arrays)  # As `basket/ep007`.
        return len(fields) > 1 and is_paired and lengths_differ and not is_by_task
    if not _are_alike(episodes, fields) or any(role_of_name(name) for name in episodes):
        return False
    if any(_is_stepwise(path, array, len(episodes)) for path, array in rest.items()):
        return False
    if is_named or (insist and len(episodes) > 1):
        return True
    if len(episodes) < 2 or all(_PART_WORDS & {*words_of(place.label)} for place in places):
        return False
    is_numbered = all(NUMBER.search(name) for name in episodes)
    has_actions = any(role_of_name(field) == "action" for field in fields)
    if lengths_differ or not (is_numbered or has_actions):
        return is_numbered or has_actions
    # All have one length. So would the cameras or the arms of one episode.
    if len(set().union(*lengths)) > 1 or lengths[sample.index(tree)] & {*map(len, rest.values())}:
        return False
    if is_numbered and has_actions:
        return True
    if len(sample) > 1:
        return False
    raise _ambiguous(tree, episodes)


def _has_episode_number(text: str) -> bool:
    return any(number[1] for number in NUMBER.finditer(text))


def _is_stepwise(path: str, array: Column, episodes: int) -> bool:
    """Return whether an array outside all episodes has steps, so that the file is just one."""
    return role_of_name(path) in ("action", "reward") and len(array) not in (1, episodes)


def _are_alike(episodes: Episodes, fields: set[str]) -> bool:
    """Return whether each of these fields has one dtype and shape in most of the episodes."""
    for field in fields:
        specs = Counter(arrays[field].spec for arrays in episodes.values() if field in arrays)
        if max(specs.values()) <= specs.total() / 2:
            return False
    return True


def _are_nameless_and_alike(tree: Tree) -> bool:
    """Return whether all arrays have one dtype and shape, and few have a field's usual name."""
    fields = ((by_number(0, path) or Place("", path, "")).field for path in tree.arrays)
    named = sum(bool(role_of_name(field) or role_of_name(field.split("/")[-1])) for field in fields)
    return len({array.spec for array in tree.arrays.values()}) == 1 and named < len(tree.arrays) / 2


def _arrays_are_episodes(tree: Tree, insist: bool) -> bool:
    """Return whether each array of a lone file is an episode of the same field."""
    if len({array.spec for array in tree.arrays.values()}) > 1:
        return False
    if insist or not _are_nameless_and_alike(tree):
        return insist
    lengths = Counter(map(len, tree.arrays.values()))
    if all(map(_has_episode_number, tree.arrays)):
        return True
    if len(tree.arrays) == 1 or all(_PART_WORDS & {*words_of(path)} for path in tree.arrays):
        return False
    is_numbered = all(map(NUMBER.search, tree.arrays))
    if len(lengths) > 1 and (is_numbered or max(lengths.values()) <= len(tree.arrays) / 2):
        return True
    if not is_numbered and not next(iter(tree.arrays.values())).spec.shape:
        return False  # These are the columns of a table.
    raise _ambiguous(tree, partition(tree.arrays, by_array)[0])


def _ambiguous(tree: Tree, episodes: Episodes) -> DataError:
    fields = abridged(next(iter(episodes.values())))
    return DataError(
        f"can be read in two ways: as {len(episodes)} episodes of {fields}, with "
        f'layout="episodes"; or as one episode of {abridged(tree.arrays)}, with layout="episode". '
        "On the command line, pass -o layout=",
        tree.file,
    )
