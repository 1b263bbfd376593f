"""Naming episodes on the command line, so that a name can only mean one of them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from rollreg.codecs.csv_rows import read_text
from rollreg.dataset.dataset import Dataset
from rollreg.errors import DataError, UsageError
from rollreg.roles.vocabulary import is_scalar
from rollreg.sources.locating import locate
from rollreg.support.names import abridged, suggestion
from rollreg.support.text import printable

BY_ID = "id:"
Sources = Mapping[str | None, Mapping[str, Dataset]]
"""For each split, the dataset of each source. A lone source's name is empty."""


class Choice(NamedTuple):
    """One episode of one source.

    Attributes:
        split: The split that it is written to.
        source: The source's name.
        position: Where the episode stands in that source's split.
    """

    split: str | None
    source: str
    position: int


class EpisodeNames:
    """The names of some episodes: `[SPLIT:][id:]ID`, or `[SPLIT:]COUNTER:NUMBER`.

    A format that numbers its episodes, as in a field `episode_index`, does so anew in each copy,
    while the ids stay. So a bare number may be one episode's id and another's number.
    """

    def __init__(self, splits: Sources) -> None:
        self._ids: dict[Choice, str] = {}
        self._names: dict[Choice, list[str]] = {}
        self._meanings: dict[str, set[Choice]] = {}
        self._numbered: dict[str, tuple[Choice, str]] = {}  # With the name that says so.
        for split, sources in splits.items():
            for source, data in sources.items():
                self._add(split, source, data)

    def _add(self, split: str | None, source: str, data: Dataset) -> None:
        named = split or (data.origin and data.origin.options.get("split"))
        prefixes, folder = ["", f"{named}:"] if named else [""], f"{source}/" if source else ""
        counter, numbers = _episode_numbers(data)
        for position, episode in enumerate(data.episodes):
            choice, exact = Choice(split, source, position), folder + episode.id
            self._ids[choice] = shown = printable(exact).strip()
            forms = [prefix + how for how in ("", BY_ID) for prefix in prefixes]
            self._names[choice] = [form + shown for form in forms]
            spellings = [*self._names[choice], *(form + exact for form in forms)]
            for prefix in prefixes if position in numbers else ():
                number = f"{folder}{numbers[position]}"
                spellings.append(f"{prefix}{counter}:{number}")
                self._numbered[prefix + number] = choice, spellings[-1]
            for spelling in spellings:
                self._meanings.setdefault(spelling, set()).add(choice)

    def _readings(self, name: str) -> dict[Choice, str]:
        """Return each episode that a known name may mean, with a more exact name for it."""
        readings = dict([self._numbered[name]] if name in self._numbered else [])
        for choice in sorted(self._meanings[name], key=str):
            alone = (n for n in self._names[choice] if self._meanings[n] == {choice})
            readings[choice] = next((n for n in alone if n != name), "")
        return readings

    def name_of(self, choice: Choice) -> str:
        """Return the shortest name that means only this episode, if there is one."""
        names = self._names[choice]
        return next((name for name in names if len(self._readings(name)) == 1), names[-1])

    def find(self, values: Sequence[str]) -> set[Choice]:
        """Return the episodes that the values of `--drop-episodes` name.

        Raises:
            UsageError: A name means no episode, or several.
        """
        names = [name for value in values for name in _listed(value, self._meanings)]
        if unknown := [name for name in names if name not in self._meanings]:
            ids = list(dict.fromkeys(self._ids.values()))
            longer = (name for name in ids if name.endswith(f"/{unknown[0]}"))
            numbered = self._numbered.get(unknown[0])
            hint = suggestion(next(longer, unknown[0]), ids)
            raise UsageError(
                f"--drop-episodes: no episode has the id {abridged(map(repr, unknown))}."
                f"{f' Did you mean {numbered[1]}?' if numbered else hint} "
                f"The ids are {abridged(ids)}"
            )
        for name in names:
            if len(readings := self._readings(name)) > 1:
                exact = " or ".join(readings.values())
                advice = f"write {exact}" if all(readings.values()) else "choose with --episodes"
                raise UsageError(
                    f"--drop-episodes: {name!r} is ambiguous, since {len(readings)} episodes have "
                    f"it as their id or their number: {advice}"
                )
        return set().union(*(self._meanings[name] for name in names))


def _listed(value: str, known: Collection[str]) -> Iterator[str]:
    """Yield the names in `A,B`, or in the lines of `@file`. A known name may hold a comma."""
    in_file = value.startswith("@") and value not in known
    if not value.strip(", "):  # Often an unset shell variable.
        raise UsageError("--drop-episodes: the list is empty")
    for line in read_text(locate(value[1:])).splitlines() if in_file else [value]:
        if line.strip() in known:
            yield line.strip()
        elif not line.lstrip().startswith("#"):
            yield from filter(None, (name.strip(' \t"') for name in line.split(",")))


def _episode_numbers(data: Dataset) -> tuple[str, dict[int, int]]:
    """Return the counter that numbers a dataset's episodes, and each number by position."""
    counters = (name for name in data.roles.having("counter") if "episode" in name)
    counter, table = next(counters, ""), data.view.table
    if counter and is_scalar(data.specs[counter]):
        with suppress(DataError):  # The conversion reports the damage.
            positions = table.lengths.nonzero()[0]
            numbers = data.view.columns[counter].read(table.starts[positions]).ravel()
            return counter, dict(zip(positions.tolist(), numbers.tolist(), strict=True))
    return counter, {}
