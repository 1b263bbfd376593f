"""Choosing episodes on the command line: by position, by id and by instruction."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from rollreg.cli.episode_ids import Choice, EpisodeNames, Sources
from rollreg.cli.output import tell
from rollreg.dataset.dataset import Dataset
from rollreg.errors import DataError, UsageError
from rollreg.roles.mapping import Roles
from rollreg.support.names import abridged, suggestion
from rollreg.support.threads import ordered_map


def choose_episodes(
    splits: Sources, positions: Sequence[str], dropped: Sequence[str], tasks: Sequence[str]
) -> dict[str | None, list[Choice]]:
    """Return the episodes to write in each split. A split that has none left is left out.

    Args:
        splits: For each split, the dataset of each source.
        positions: The values of `--episodes`, which count through the sources in turn.
        dropped: The values of `--drop-episodes`.
        tasks: The values of `--task`.
    """
    unwanted = EpisodeNames(splits).find(dropped) if dropped else set()
    chosen = {}
    for split, sources in splits.items():
        own = [
            Choice(split, n, i) for n, data in sources.items() for i in range(len(data.episodes))
        ]
        if positions:
            own = [own[position] for position in parse_positions(positions, len(own))]
        chosen[split] = [choice for choice in own if choice not in unwanted]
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


def _with_tasks(
    splits: Sources,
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
    fields = [n for n in texts if dataset.roles.get(n) == "instruction" or _is_instruction(n)]
    with suppress(DataError):  # The conversion reports the episode, or skips it if asked to.
        values = [text for steps in episode.read(fields or texts).values() for text in steps.flat]
        for key, value in {**dataset.meta, **episode.meta}.items():
            if _is_instruction(key) and (key in episode.meta or isinstance(value, str)):
                values += value if isinstance(value, list | tuple) else [value]
        return {value.strip() for value in values if isinstance(value, str)} - {""}
    return None


def _is_instruction(name: object) -> bool:
    """Return whether a name is usual for an instruction, or for a numbered paraphrase of one."""
    return Roles.usual(str(name).rstrip("_0123456789")) == "instruction"
