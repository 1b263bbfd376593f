"""Working out from their paths which episode, and which camera, videos and image folders are."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from rollreg_table.episodes import Episode

_WORD = re.compile(r"[0-9]+|[^\W\d_]+")
_DATE = re.compile(r"[0-9]{4}[_-]?[0-9]{2}[_-]?[0-9]{2}[0-9_:.T-]*")


class Owner(NamedTuple):
    """A table by its path, and one value of its column of episodes, or None for all its rows."""

    table: str
    value: str | None


class Reading(NamedTuple):
    """One way to read a path: whose frames it has, and the name of its camera."""

    owner: Owner
    camera: str


def match_paths(paths: Sequence[str], episodes: Sequence[Episode]) -> list[Reading | None]:
    """Return the reading of each path whose camera the most episodes have, or None without any.

    So `videos/3/0` is camera 0 of episode 3, and not the reverse, if there are more episodes.
    """
    index = _Index(episodes)
    readings = [list(index.readings(path)) for path in paths]
    owners = defaultdict(set)
    for reading in (reading for own in readings for reading in own):
        owners[reading.camera].add(reading.owner)
    return [max(own, key=lambda r: len(owners[r.camera]), default=None) for own in readings]


class _Index:
    """The tables by their own folders, and the episodes by the words that name them."""

    def __init__(self, episodes: Sequence[Episode]) -> None:
        self._tables_below: dict[str, set[str]] = defaultdict(set)
        self._owners: dict[str, set[Owner]] = defaultdict(set)
        for episode in episodes:
            table = episode.sheet.path
            for folder in _folders(table):
                self._tables_below[folder].add(table)
            words = table.split("/")[-2:] if episode.value is None else [episode.value]
            for word in (*words, *re.findall("[0-9]+", "/".join(words))[-1:]):
                self._owners[_normalised(word)].add(Owner(table, episode.value))

    def readings(self, path: str) -> Iterator[Reading]:
        """Yield the plausible readings of a path, the plainest first."""
        folder = next(folder for folder in _folders(path) if folder in self._tables_below)
        tables, rest = self._tables_below[folder], posixpath.relpath(f"/{path}", f"/{folder}")
        if len(tables) == 1:
            whole = Owner(next(iter(tables)), None)
            is_namesake = rest == posixpath.basename(whole.table)
            yield Reading(whole, "" if is_namesake else rest)
            yield Reading(whole, _tidy(_DATE.sub("", rest)))
        for start, stop in _spans(rest):
            named = self._owners.get(_normalised(rest[start:stop]), ())
            if len(owners := [owner for owner in named if owner.table in tables]) == 1:
                yield Reading(owners[0], _tidy(rest[:start] + rest[stop:]))


def _folders(path: str) -> Iterator[str]:
    """Yield the folders that hold a path, from the nearest up to "" for the root."""
    while path:
        yield (path := posixpath.dirname(path))


def _spans(path: str) -> Iterable[tuple[int, int]]:
    """Return every run of whole words and numbers within one part of a path, the longest first."""
    words = [match.span() for match in _WORD.finditer(path)]
    spans = [*words, *((a[0], b[1]) for a, b in combinations(words, 2))]
    return sorted((s for s in spans if "/" not in path[slice(*s)]), key=lambda s: s[0] - s[1])


def _normalised(word: str) -> str:
    return word.lstrip("0") or "0" if word.isdigit() else word.lower()


def _tidy(name: str) -> str:
    parts = (re.sub(r"([_.-])[_.-]+", r"\1", part).strip("_-. ") for part in name.split("/"))
    return "/".join(filter(None, parts))
