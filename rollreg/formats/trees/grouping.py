"""Finding episodes by the names of arrays, as in `episode_3/obs` or `obs_3`."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple, TypeAlias, TypeVar

from rollreg.columns.base import Column
from rollreg.errors import DataError
from rollreg.formats.trees.metadata import fits_metadata, row_values
from rollreg.formats.trees.tree import EPISODE_WORD, Tree, count_steps, role_of_name, words_of
from rollreg.support.names import abridged, natural_key

T = TypeVar("T")

ONLY_FIELD = "features"
_TREES_SAMPLED, _DEEPEST_EPISODE = 20, 4
_NUMBER = re.compile(rf"(?:(?<![a-z])((?:{EPISODE_WORD})s?)[-_ /]?)?([0-9]+)", re.IGNORECASE)
_STEP_GROUP = re.compile(r"(^|/)(step|timestep|frame)[-_]?[0-9]+(/|$)", re.IGNORECASE)
# What a single episode has several of.
_PART_WORDS = {"agent", "player", "robot", "arm", "hand", "finger", "joint", "left", "right"}
_PART_WORDS |= {"cam", "camera", "view", "sensor", "layer"}


class _Place(NamedTuple):
    """Where a path belongs, by one way of reading the names.

    Attributes:
        episode: The episode's name.
        field: The rest of the path.
        label: The text that goes with the episode's number, such as `demo_3` or `robot0`.
    """

    episode: str
    field: str
    label: str


_Splitter: TypeAlias = Callable[[str], _Place | None]
_Episodes: TypeAlias = dict[str, dict[str, Column]]


def _by_group(depth: int, path: str) -> _Place | None:
    *groups, field = path.split("/", depth)
    return _Place("/".join(groups), field, "/".join(groups)) if len(groups) == depth else None


def _by_number(which: int, path: str) -> _Place | None:
    """Take the first or last number in a path, unless another one follows a word for episodes."""
    numbers = list(_NUMBER.finditer(path))
    if not (numbers := [number for number in numbers if number[1]] or numbers):
        return None
    before, after = path[: numbers[which].start()], path[numbers[which].end() :]
    field = (before.rstrip("-_ ./") + after).strip("-_ ./")
    label = path[: numbers[which].end()].rpartition("/")[2] if not numbers[which][1] else path
    return _Place(numbers[which][2], field or ONLY_FIELD, label)


def _by_array(path: str) -> _Place:
    return _Place(path, ONLY_FIELD, path)


_BY_GROUP = [partial(_by_group, depth) for depth in range(1, _DEEPEST_EPISODE + 1)]
_BY_NUMBER = [partial(_by_number, -1), partial(_by_number, 0)]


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
    splitters: list[_Splitter] = [*_BY_GROUP, *sorted(_BY_NUMBER, key=partial(_misfit, sample[0]))]
    splitter = next((s for s in splitters if _names_episodes(sample, s, insist)), None)
    if splitter is None and len(trees) == 1 and _arrays_are_episodes(sample[0], insist):
        splitter = _by_array
    if splitter is None:
        return None
    return [part for tree in trees for part in _split(tree, splitter, alone=len(trees) == 1)]


def _misfit(tree: Tree, splitter: _Splitter) -> tuple[int, int]:
    """Return how many arrays the episodes would lack, and how many lengths they would mix."""
    episodes = _partition(tree.arrays, splitter)[0].values()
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


def _partition(
    items: Mapping[str, T], splitter: _Splitter
) -> tuple[dict[str, dict[str, T]], dict[str, T]]:
    """Return the items of each episode by their fields' names, and the items of no episode."""
    episodes: dict[str, dict[str, T]] = {}
    rest = {}
    for path, item in items.items():
        if place := splitter(path):
            episodes.setdefault(place.episode, {})[place.field] = item
        else:
            rest[path] = item
    return episodes, rest


def _episodes_of(tree: Tree, splitter: _Splitter) -> tuple[_Episodes, dict[str, Column]]:
    """Return each episode's arrays, and the others. A group unlike most others is no episode."""
    episodes, _ = _partition(tree.arrays, splitter)
    usual = _usual_fields(episodes)
    episodes = {name: arrays for name, arrays in episodes.items() if usual & arrays.keys()}
    places = {path: splitter(path) for path in tree.arrays}
    rest = [path for path, place in places.items() if not place or place.episode not in episodes]
    return episodes, {path: tree.arrays[path] for path in rest}


def _usual_fields(episodes: _Episodes) -> set[str]:
    counts = Counter(field for arrays in episodes.values() for field in arrays)
    return {field for field, count in counts.items() if count > len(episodes) / 2}


def _names_episodes(sample: Sequence[Tree], splitter: _Splitter, insist: bool) -> bool:
    """Return whether this way of reading the names gives episodes, rather than fields."""
    tree = max(sample, key=lambda tree: len(tree.arrays))
    episodes, rest = _episodes_of(tree, splitter)
    fields = _usual_fields(episodes)
    places = [p for p in map(splitter, tree.arrays) if p and p.episode in episodes]
    if not fields or any(_has_episode_number(field) for field in fields):
        return False
    is_named = all(_has_episode_number(place.label) for place in places)
    if is_named and splitter in _BY_GROUP:
        return True
    lengths = [{*map(count_steps, _episodes_of(each, splitter)[0].values())} for each in sample]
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
    is_numbered = all(_NUMBER.search(name) for name in episodes)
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
    return any(number[1] for number in _NUMBER.finditer(text))


def _is_stepwise(path: str, array: Column, episodes: int) -> bool:
    """Return whether an array outside all episodes has steps, so that the file is just one."""
    return role_of_name(path) in ("action", "reward") and len(array) not in (1, episodes)


def _are_alike(episodes: _Episodes, fields: set[str]) -> bool:
    """Return whether each of these fields has one dtype and shape in most of the episodes."""
    for field in fields:
        specs = Counter(arrays[field].spec for arrays in episodes.values() if field in arrays)
        if max(specs.values()) <= specs.total() / 2:
            return False
    return True


def _are_nameless_and_alike(tree: Tree) -> bool:
    """Return whether all arrays have one dtype and shape, and few have a field's usual name."""
    fields = ((_by_number(0, path) or _Place("", path, "")).field for path in tree.arrays)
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
    is_numbered = all(map(_NUMBER.search, tree.arrays))
    if len(lengths) > 1 and (is_numbered or max(lengths.values()) <= len(tree.arrays) / 2):
        return True
    if not is_numbered and not next(iter(tree.arrays.values())).spec.shape:
        return False  # These are the columns of a table.
    raise _ambiguous(tree, _partition(tree.arrays, _by_array)[0])


def _ambiguous(tree: Tree, episodes: _Episodes) -> DataError:
    fields = abridged(next(iter(episodes.values())))
    return DataError(
        f"can be read in two ways: as {len(episodes)} episodes of {fields}, with "
        f'layout="episodes"; or as one episode of {abridged(tree.arrays)}, with layout="episode". '
        "On the command line, pass -o layout=",
        tree.file,
    )


def _split(tree: Tree, splitter: _Splitter, *, alone: bool) -> Iterator[Tree]:
    """Yield a tree for each episode. What lies outside of them belongs to all."""
    episodes, rest = _episodes_of(tree, splitter)
    if not episodes or "" in tree.damaged:
        yield tree
        return
    # A damaged path may be the episode's own group.
    damaged, lost = _partition({f"{path}/": e for path, e in tree.damaged.items()}, splitter)
    names = list(episodes | damaged)
    if splitter is not _by_array:
        names.sort(key=natural_key)
    values, shared = _own_and_shared(tree.values, splitter, episodes)
    unread, unused = _own_and_shared(tree.unread, splitter, episodes)
    unused |= {path.rstrip("/"): error.faults[0].message for path, error in lost.items()}
    for path, array in rest.items():
        if len(array) not in (1, len(names)) or not fits_metadata(array):
            unused[path] = "belongs to no episode, and has no row for each"
        elif array.spec.kind == "text" and len(array) == 1:
            episodes = {name: {path: array} | arrays for name, arrays in episodes.items()}
        else:
            for name, value in zip(names, row_values(array) * len(names), strict=False):
                values.setdefault(name, {})[path] = value
    folders = {name.rpartition("/")[0] for name in names}
    folder = folders.pop() if len(folders) == 1 and splitter in _BY_GROUP else ""
    for name in names:
        id = name.removeprefix(f"{folder}/")
        yield replace(
            tree,
            id=id if alone else f"{tree.id}/{id}",
            arrays=episodes.get(name, {}),
            values=shared | values.get(name, {}),
            unread=unused | unread.get(name, {}),
            damaged=damaged.get(name, {}),
        )


def _own_and_shared(
    items: Mapping[str, T], splitter: _Splitter, episodes: _Episodes
) -> tuple[dict[str, dict[str, T]], dict[str, T]]:
    """Like `_partition`, but only these episodes count."""

    def within(path: str) -> _Place | None:
        place = splitter(path)
        return place if place and place.episode in episodes else None

    return _partition(items, within)
