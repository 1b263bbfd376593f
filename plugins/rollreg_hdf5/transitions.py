"""What the writers share that store a step for each transition, rather than each source's row."""

from collections.abc import Mapping
from typing import Literal

import rollreg as rr
from rollreg.support import abridged

NEW_FLAGS = {"terminal": "<terminations>", "timeout": "<truncations>"}
"""The end flags that are computed for a layout, under names that no field of a source has."""


def as_transitions(data: rr.Dataset, terminal: str | Literal[False] | None) -> rr.Dataset:
    """Return a step for each transition, with the `NEW_FLAGS`."""
    flags = NEW_FLAGS["terminal"], NEW_FLAGS["timeout"]
    return rr.whole_transitions(data, flags, terminal if data.episodes else False)


def has_whole_transitions(data: rr.Dataset) -> bool:
    """Return whether each row is a transition already."""
    return data.alignment == "action" and all(map(data.roles.next_of, data.roles.observations))


def with_final_names(steps: rr.Dataset, source: rr.Dataset, names: Mapping[str, str]) -> rr.Dataset:
    """Return the written steps, in which the fields that the source lacks have their `names`."""
    added = {field: names[field] for field in steps.specs if field not in source.specs}
    added = {field: name for field, name in added.items() if name not in source.specs}
    return steps.select(*(f for f in steps.specs if f in source.specs or f in added)).rename(added)


def misfits(data: rr.Dataset, terminal: str | Literal[False] | None, layout: str) -> list[str]:
    """Return why the episodes' ends do not give whole transitions. Bad episodes fail later."""
    data = data.subset([n for n, episode in enumerate(data.episodes) if episode.readable])
    try:
        transitions = rr.transitions(data, terminal=terminal)
    except rr.DataError:
        return []
    except rr.UsageError as error:
        return [f"{layout} needs terminals, or -w terminal=false, and transitions: {error}"]
    if has_whole_transitions(data):
        return []
    if len(transitions.episodes) > len(data.episodes):
        return [
            "episodes go on after their ends, and no next observations say how they ended: "
            "call cut_episodes first, or pass --role FLAG=success if a flag ends nothing"
        ]
    single = (data.subset([n]) for n, episode in enumerate(data.episodes) if len(episode) == 1)
    short = [one.episodes[0].id for one in single if not len(as_transitions(one, terminal))]
    advice = "leave them out with --drop-episodes"
    return [f"{abridged(short)} have only one row, and so no transition: {advice}"] if short else []
