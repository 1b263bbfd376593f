"""Making a dataset of episodes that are each a group of arrays, or a file of them.

A layout's reader says what each episode holds. This module decides which of the arrays are
fields, since recorders also store logs and tables that have lengths of their own.
"""

import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

from typing_extensions import Self

import rollreg as rr
from rollreg.codecs import is_data_fault
from rollreg.columns import Layout, survey
from rollreg.support import abridged
from rollreg_hdf5.columns import EpisodeArrays, StoredField
from rollreg_hdf5.file import Hdf5File
from rollreg_hdf5.listing import StoredArray

# The share of the episodes in which an array must have a row for each step, to be a field.
ANY, HALF, NEARLY_ALL, ALL = 0.0, 0.5, 0.9, 1.0


class StoredEpisode(NamedTuple):
    """What an episode holds.

    Attributes:
        id: Its name in the dataset.
        file: The file that it is in.
        steps: Its length.
        fields: Its arrays. Those that do not fit it may yet be left out.
        meta: Its attributes and single values.
        stored_at: Where it started among the steps of the source, if rollreg wrote it.
    """

    id: str
    file: Hdf5File
    steps: int
    fields: dict[str, StoredField]
    meta: dict[str, Any]
    stored_at: int | None = None


class BadEpisode(NamedTuple):
    """An episode that is too damaged to count its steps, and the error that using it raises."""

    id: str
    error: rr.DataError

    @classmethod
    def of(cls, id: str, error: rr.DataError) -> Self:
        """Return the episode whose listing raised an error, or raise one that is not its fault."""
        if not is_data_fault(error):
            raise error
        return cls(id, rr.DataError.of(*error.faults))  # The traceback would hold the file.


Listed: TypeAlias = StoredEpisode | BadEpisode


def list_episode(id: str, describe: Callable[..., StoredEpisode], *arguments: Any) -> Listed:
    """Return `describe(id, *arguments)`, or a `BadEpisode` if that raises a `DataError`."""
    try:
        return describe(id, *arguments)
    except rr.DataError as error:
        return BadEpisode.of(id, error)


def sound(episodes: Iterable[Listed]) -> list[StoredEpisode]:
    """Return the episodes that could be listed."""
    return [episode for episode in episodes if isinstance(episode, StoredEpisode)]


def top_level(name: str) -> str:
    """Return the first part of a path, such as `obs` for `obs/wrist_image`."""
    return name.partition("/")[0]


def plain_field(name: str, array: StoredArray) -> StoredField:
    """Return an array as a field of all its rows. An (H, W, 1) that is named depth is an image."""
    is_depth = "depth" in name and array.is_numeric and array.shape[3:] == (1,)
    return StoredField(
        array, replace(array.spec, kind="image") if is_depth else array.spec, array.rows
    )


def field_or_frames(name: str, array: StoredArray) -> StoredField:
    """Like `plain_field`, but rows that are JPEG or PNG files are decoded."""
    if array.frame is None:
        return plain_field(name, array)
    return StoredField(array, rr.Spec(*array.frame, "image"), array.rows, encoded=True)


def with_next(name: str, field: StoredField) -> dict[str, StoredField]:
    """Return `<name>` and `next_<name>` for an array that has a row more than there are steps."""
    current = field._replace(steps=field.steps - 1)
    return {name: current, f"next_{name}": current._replace(first_row=1)}


def add_next_fields(episodes: Sequence[Listed], may_have: Callable[[str], bool]) -> list[Listed]:
    """Apply `with_next` to the arrays that have a row more in at least half of the episodes.

    In an episode where such an array has another length, both of its fields are faulty.

    Args:
        episodes: What was listed.
        may_have: Says whether the layout allows a final row in the array of this name.
    """
    listed = sound(episodes)
    names = {name for episode in listed for name in episode.fields}
    counts = Counter(n for e in listed for n, f in e.fields.items() if f.steps == e.steps + 1)
    longer = {
        name
        for name, count in counts.items()
        if count >= HALF * len(listed) and may_have(name) and f"next_{name}" not in names
    }

    def extended(episode: StoredEpisode) -> StoredEpisode:
        fields: dict[str, StoredField] = {}
        for name, field in episode.fields.items():
            fields |= with_next(name, field) if name in longer else {name: field}
        return episode._replace(fields=fields)

    return [extended(e) if isinstance(e, StoredEpisode) else e for e in episodes]


def irregular_arrays(episodes: Sequence[Listed], share: Callable[[str], float | None]) -> set[str]:
    """Return the names of the arrays that are no fields, as too few episodes have them in full.

    Args:
        episodes: What was listed, of every split, so that all splits get the same fields.
        share: Gives for a name the share of the episodes that have to hold a row of it for each
            step. It is then a fault in the others. None makes it a field in any case.
    """
    listed, fitting = sound(episodes), Counter[str]()
    for episode in listed:
        for name, field in episode.fields.items():
            fitting[name] += field.is_readable and field.steps == episode.steps
    return {
        name
        for name, count in fitting.items()
        if (needed := share(name)) is not None and count < max(1, needed * len(listed))
    }


def report_unread(names: Iterable[str], source: rr.Source) -> dict[str, Any]:
    """Warn of arrays that are left out, and return the dataset's metadata that lists them."""
    if not (unread := sorted(names)):
        return {}
    problem = f"{source}: left out {abridged(unread)}: expected numbers or text for every step"
    warnings.warn(problem, rr.RollregWarning, stacklevel=2)
    return {"unread_arrays": unread}


def make_dataset(
    source: rr.Source,
    episodes: Sequence[Listed],
    unread: Collection[str],
    meta: Mapping[str, Any],
    *,
    texts: Mapping[str, Sequence[str]] | None = None,
    swapped: Collection[str] = (),
) -> rr.Dataset:
    """Return the dataset of these episodes. A bad one raises when it is used.

    Args:
        source: What was opened, for the warning of arrays that are left out.
        episodes: In order.
        unread: The arrays to leave out.
        meta: The metadata of the whole.
        texts: More fields, each with one text for each episode.
        swapped: The colour images whose red and blue are exchanged on reading.

    Raises:
        DataError: No episode can be read.
    """
    fields: list[dict[str, StoredField]] = []
    layouts: list[Layout | rr.DataError] = []
    for episode in episodes:
        if isinstance(episode, BadEpisode):
            fields.append({})
            layouts.append(episode.error)
            continue
        kept = {n: f for n, f in episode.fields.items() if f.is_readable and n not in unread}
        fields.append(kept)
        layouts.append(Layout(episode.file.source, {n: (f.steps, f.spec) for n, f in kept.items()}))
    listed = [episode if isinstance(episode, StoredEpisode) else None for episode in episodes]
    steps = [episode.steps if episode else 0 for episode in listed]
    files = [episode.file if episode else None for episode in listed]
    columns = EpisodeArrays(survey(layouts, lengths=steps), files, fields, swapped).columns()
    for name, values in (texts or {}).items():
        columns.setdefault(name, rr.columns.per_episode(values, steps))
    positions = [e.stored_at for e in listed if e and e.stored_at is not None]
    return rr.Dataset(
        columns,
        [e.steps if isinstance(e, StoredEpisode) else e.error for e in episodes],
        ids=[episode.id for episode in episodes],
        episode_meta=[episode.meta if episode else {} for episode in listed],
        meta={**meta, **report_unread(unread, source)},
        stored_at=positions if len(positions) == len(episodes) else None,
    )
