"""The ways to split the path of an array into an episode's name and a field's."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeAlias, TypeVar

from rollreg.columns.base import Column
from rollreg.formats.trees.metadata import fits_metadata, row_values
from rollreg.formats.trees.tree import EPISODE_WORD, Tree
from rollreg.support.names import natural_key

T = TypeVar("T")

ONLY_FIELD = "features"
_DEEPEST_EPISODE = 4
NUMBER = re.compile(rf"(?:(?<![a-z])((?:{EPISODE_WORD})s?)[-_ /]?)?([0-9]+)", re.IGNORECASE)


class Place(NamedTuple):
    """Where a path belongs, by one way of reading the names.

    Attributes:
        episode: The episode's name.
        field: The rest of the path.
        label: The text that goes with the episode's number, such as `demo_3` or `robot0`.
    """

    episode: str
    field: str
    label: str


Splitter: TypeAlias = Callable[[str], Place | None]
Episodes: TypeAlias = dict[str, dict[str, Column]]


def _by_group(depth: int, path: str) -> Place | None:
    *groups, field = path.split("/", depth)
    return Place("/".join(groups), field, "/".join(groups)) if len(groups) == depth else None


def by_number(which: int, path: str) -> Place | None:
    """Take the first or last number in a path, unless another one follows a word for episodes."""
    numbers = list(NUMBER.finditer(path))
    if not (numbers := [number for number in numbers if number[1]] or numbers):
        return None
    before, after = path[: numbers[which].start()], path[numbers[which].end() :]
    field = (before.rstrip("-_ ./") + after).strip("-_ ./")
    label = path[: numbers[which].end()].rpartition("/")[2] if not numbers[which][1] else path
    return Place(numbers[which][2], field or ONLY_FIELD, label)


def by_array(path: str) -> Place:
    """Take the whole array for an episode."""
    return Place(path, ONLY_FIELD, path)


BY_GROUP = [partial(_by_group, depth) for depth in range(1, _DEEPEST_EPISODE + 1)]
BY_NUMBER = [partial(by_number, -1), partial(by_number, 0)]


def partition(
    items: Mapping[str, T], splitter: Splitter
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


def episodes_of(tree: Tree, splitter: Splitter) -> tuple[Episodes, dict[str, Column]]:
    """Return each episode's arrays, and the others. A group unlike most others is no episode."""
    episodes, _ = partition(tree.arrays, splitter)
    usual = usual_fields(episodes)
    episodes = {name: arrays for name, arrays in episodes.items() if usual & arrays.keys()}
    places = {path: splitter(path) for path in tree.arrays}
    rest = [path for path, place in places.items() if not place or place.episode not in episodes]
    return episodes, {path: tree.arrays[path] for path in rest}


def usual_fields(episodes: Episodes) -> set[str]:
    """Return the fields that most of the episodes have."""
    counts = Counter(field for arrays in episodes.values() for field in arrays)
    return {field for field, count in counts.items() if count > len(episodes) / 2}


def split_tree(tree: Tree, splitter: Splitter, *, alone: bool) -> Iterator[Tree]:
    """Yield a tree for each episode. What lies outside of them belongs to all."""
    episodes, rest = episodes_of(tree, splitter)
    if not episodes or "" in tree.damaged:
        yield tree
        return
    # A damaged path may be the episode's own group.
    damaged, lost = partition({f"{path}/": e for path, e in tree.damaged.items()}, splitter)
    names = list(episodes | damaged)
    if splitter is not by_array:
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
    folder = folders.pop() if len(folders) == 1 and splitter in BY_GROUP else ""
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
    items: Mapping[str, T], splitter: Splitter, episodes: Episodes
) -> tuple[dict[str, dict[str, T]], dict[str, T]]:
    """Like `partition`, but only these episodes count."""

    def within(path: str) -> Place | None:
        place = splitter(path)
        return place if place and place.episode in episodes else None

    return partition(items, within)
