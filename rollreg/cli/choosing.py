"""Choosing episodes on the command line: by position, by id and by instruction."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from rollreg.cli.output import tell
from rollreg.codecs.tables import read_text
from rollreg.dataset.dataset import Dataset
from rollreg.errors import DataError, UsageError
from rollreg.sources.locating import locate
from rollreg.support.names import abridged, suggestion
from rollreg.support.threads import ordered_map

# The names of fields and of metadata under which the formats keep an instruction.
_INSTRUCTION = re.compile(r"(.*[/._])?(tasks?|instruction(_\d)?|prompt)")


class Choice(NamedTuple):
    """One episode of one source.

    Attributes:
        source: The source's name, which is empty if it is the only one.
        position: Where the episode stands in that source's split.
        id: The episode's id in the output.
    """

    source: str
    position: int
    id: str


def choose_episodes(
    splits: Mapping[str | None, Mapping[str, Dataset]],
    positions: Sequence[str],
    dropped: Sequence[str],
    tasks: Sequence[str],
) -> dict[str | None, list[Choice]]:
    """Return the episodes to write in each split. A split that has none left is left out.

    Args:
        splits: For each split, the dataset of each source.
        positions: The values of `--episodes`, which count through the sources in turn.
        dropped: The values of `--drop-episodes`.
        tasks: The values of `--task`.
    """
    chosen = {split: list(_all_episodes(sources)) for split, sources in splits.items()}
    unwanted = _episodes_to_drop(dropped, chosen)
    for split, own in chosen.items():
        if positions:
            own = [own[position] for position in parse_positions(positions, len(own))]
        chosen[split] = [choice for choice in own if (split, choice.id) not in unwanted]
    if tasks:
        chosen = _with_tasks(splits, chosen, {task.strip() for task in tasks})
    if not any(chosen.values()):
        raise UsageError("no episode is left to write")
    for split in (split for split, own in chosen.items() if not own):
        tell(f"Note: no episode of the split {split!r} is chosen, so it is left out")
    return {split: own for split, own in chosen.items() if own}


def parse_positions(choices: Sequence[str], count: int) -> list[int]:
    """Turn values of `--episodes`, like "3", "0:10" and "0-9", into positions below `count`."""
    positions: list[int] = []
    for choice in choices:
        if half_open := re.fullmatch(r"([0-9]*):([0-9]*)", choice):
            positions += range(count)[int(half_open[1] or 0) : int(half_open[2] or count)]
        elif (closed := re.fullmatch(r"([0-9]+)(?:-([0-9]+))?", choice)) and (
            int(closed[1]) <= (last := int(closed[2] or closed[1])) < count
        ):
            positions += range(int(closed[1]), last + 1)
        else:
            raise UsageError(
                f"--episodes takes positions below {count}, like 3 or 0:10, not {choice!r}"
            )
    if not positions:
        raise UsageError(f"--episodes chooses none of the {count} episodes, which count from 0")
    return list(dict.fromkeys(positions))


def _all_episodes(sources: Mapping[str, Dataset]) -> Iterator[Choice]:
    for name, dataset in sources.items():
        for position, episode in enumerate(dataset.episodes):
            yield Choice(name, position, f"{name}/{episode.id}" if name else episode.id)


def _episodes_to_drop(
    values: Sequence[str], episodes: Mapping[str | None, Sequence[Choice]]
) -> set[tuple[str | None, str]]:
    """Return the (split, id) of each episode that `--drop-episodes` names."""
    meanings: dict[str, set[tuple[str | None, str]]] = {}
    for split, own in episodes.items() if values else ():
        for choice in own:
            for name in [choice.id] if split is None else [choice.id, f"{split}:{choice.id}"]:
                meanings.setdefault(name, set()).add((split, choice.id))
    names = [name for value in values for name in _listed_ids(value, meanings)]
    if unknown := [name for name in names if name not in meanings]:
        longer = (name for name in meanings if name.endswith(f"/{unknown[0]}"))
        raise UsageError(
            f"--drop-episodes: no episode has the id {abridged(map(repr, unknown))}."
            f"{suggestion(next(longer, unknown[0]), meanings)} The ids are {abridged(meanings)}"
        )
    if repeated := [name for name in names if len(meanings[name]) > 1]:
        tell(
            f"Note: several splits have the ids {abridged(repeated)}, and each loses them. "
            "SPLIT:ID names the episode of one split"
        )
    return set().union(*(meanings[name] for name in names))


def _listed_ids(value: str, known: Collection[str]) -> Iterator[str]:
    """Yield the ids in `A,B`, or in the lines of `@file`. A known id may hold a comma itself."""
    in_file = value.startswith("@") and value not in known
    if not value.strip(", "):  # Often an unset shell variable.
        raise UsageError("--drop-episodes: the list is empty")
    for line in read_text(locate(value[1:])).splitlines() if in_file else [value]:
        if line.strip() in known:
            yield line.strip()
        elif not line.lstrip().startswith("#"):
            yield from filter(None, (name.strip(' \t"') for name in line.split(",")))


def _with_tasks(
    splits: Mapping[str | None, Mapping[str, Dataset]],
    chosen: Mapping[str | None, Sequence[Choice]],
    tasks: set[str],
) -> dict[str | None, list[Choice]]:
    """Keep the episodes that have one of these instructions, and those too damaged to tell."""
    kept: dict[str | None, list[Choice]] = {split: [] for split in chosen}
    seen: set[str] = set()
    for split, own in chosen.items():
        places = [(splits[split][choice.source], choice.position) for choice in own]
        for choice, texts in zip(
            own, ordered_map(lambda p: _instructions(*p), places), strict=True
        ):
            seen |= texts or set()
            if texts is None or texts & tasks:
                kept[split].append(choice)
    for task in sorted(tasks - seen):
        others = abridged(map(repr, sorted(seen))) if seen else "none"
        raise UsageError(
            f"--task: no episode has the instruction {task!r}.{suggestion(task, seen)} "
            f"They have: {others}"
        )
    return kept


def _instructions(dataset: Dataset, position: int) -> set[str] | None:
    """Return the instructions of an episode's steps and metadata, or None if it cannot be read."""
    episode = dataset.episodes[position]
    texts = [name for name, spec in dataset.specs.items() if spec.kind == "text"]
    fields = [name for name in texts if _INSTRUCTION.fullmatch(name)] or texts
    with suppress(DataError):  # The conversion reports the episode, or skips it if asked to.
        values = [text for steps in episode.read(fields).values() for text in steps.flat]
        for key, value in {**dataset.meta, **episode.meta}.items():
            if _INSTRUCTION.fullmatch(str(key)) and (key in episode.meta or isinstance(value, str)):
                values += value if isinstance(value, list | tuple) else [value]
        return {value.strip() for value in values if isinstance(value, str)} - {""}
    return None
